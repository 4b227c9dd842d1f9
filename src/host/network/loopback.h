#pragma once

#include <optional>

#include "host/network/caller_socket.h"
#include "host/network/listeners.h"

// A session's own loopback. wire/loopback.h says where its listeners really are.
namespace stepbox::host::loopback {

// Whether it is, or may be, the real address of any session's listener.
bool is_reserved(const Address& address);
// Loopback, or the address that stands for all.
bool is_this_machine(const Address& address);

// These return an errno, or 0. `family` is that of the address as the code gave it.
int bind(const CallerSocket& caller, const Endpoint& asked, int family, Listeners& listeners,
         const CallerTree& tree);
// Empty if the tree has no listener there.
std::optional<int> connect(const CallerSocket& caller, const Endpoint& asked, int family,
                           Listeners& listeners, const CallerTree& tree);

}  // namespace stepbox::host::loopback
