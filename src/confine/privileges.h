#pragma once

namespace stepbox::confine {

// Empties the calling thread's capability sets and sets no_new_privs. False, with errno set, if
// the kernel refuses.
bool drop_privileges();
// The same, but root keeps CAP_SETFCAP, without which it cannot be itself in a user namespace.
bool drop_privileges_for_namespaces();
// Empties the sets again, for a thread that has no_new_privs already.
bool drop_capabilities();

// No core is written, or piped to a crash handler. The process stays dumpable, so that the host
// can still read its entries in /proc.
void forbid_core_dumps();

// Bounds the kernel memory that pipes and sockets can hold.
void limit_descriptors();

// Raises the soft limit to `count` if need be. Throws Unavailable if the hard one is too low.
void require_descriptors(unsigned count);

}  // namespace stepbox::confine
