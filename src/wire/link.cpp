#include "wire/link.h"

#include <array>

namespace stepbox::wire {

bool send_link(int socket, std::span<const std::byte> message, const LinkEnds& link) {
  return sys::send_packet(socket, message,
                          {link.channel.get(), link.control.get(), link.standard_output.get(),
                           link.standard_error.get()});
}

bool send_link(int socket, const LinkEnds& link) {
  return send_link(socket, std::array<std::byte, 1>{}, link);
}

std::optional<LinkEnds> link_in(sys::Packet packet) {
  auto& [channel, control, output, error] = packet.fds;
  if (packet.size <= 0 || !error) return std::nullopt;
  return LinkEnds{std::move(channel), std::move(control), std::move(output), std::move(error)};
}

std::optional<LinkEnds> receive_link(int socket) {
  std::array<std::byte, 1> filler{};
  return link_in(sys::receive_packet(socket, filler, 4));
}

Link::Link() {
  auto channel = sys::make_stream_pair();
  auto control = sys::make_packet_pair();
  auto output = sys::make_pipe();
  auto error = sys::make_pipe();
  sys::set_nonblocking(output.read.get());
  sys::set_nonblocking(error.read.get());
  near = {std::move(channel.near), std::move(control.near), std::move(output.read),
          std::move(error.read)};
  far = {std::move(channel.far), std::move(control.far), std::move(output.write),
         std::move(error.write)};
}

}  // namespace stepbox::wire
