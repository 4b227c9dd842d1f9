#include "host/session/displays.h"

#include <algorithm>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

// python/stepbox/_guest/display keeps to these, so only a forger meets most of them.
constexpr std::size_t kMaxPictures = 100;
constexpr std::size_t kMaxOutputs = 1000;
constexpr std::size_t kMaxForms = 32;
constexpr std::size_t kMaxNameSize = 201;
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kJpegSignature = "\xff\xd8\xff";

// The caller parses JSON, and may write it again, on a stack of unknown size.
constexpr std::uint64_t kMaxJsonDepth = 100;
// About what one item of JSON takes as a Python object.
constexpr std::uint64_t kJsonItemSize = 64;

bool is_mime_type(std::string_view name) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.+_-";
  const std::size_t slash = name.find_first_not_of(kLetters);
  return name.size() <= kMaxNameSize && slash > 0 && slash < name.size() - 1 &&
         name[slash] == '/' && name.find_first_not_of(kLetters, slash + 1) == std::string::npos;
}

bool is_json(std::string_view type) { return type.ends_with("/json") || type.ends_with("+json"); }

bool is_binary(std::string_view type) {
  if (type.starts_with("image/") || type.starts_with("audio/") || type.starts_with("video/")) {
    return !type.ends_with("+xml") && !is_json(type);
  }
  return type == "application/pdf" || type == "application/octet-stream";
}

// The memory that `json` takes once it is parsed. Empty if it is nested too deeply.
std::optional<std::uint64_t> parsed_size(std::string_view json) {
  std::uint64_t items = 0;
  std::uint64_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char byte = json[at];
    if (in_string) {
      if (byte == '\\') ++at;
      in_string = byte != '"';
    } else if (byte == '"') {
      in_string = true;
    } else if (byte == '[' || byte == '{') {
      if (++depth > kMaxJsonDepth) return std::nullopt;
      ++items;
    } else if ((byte == ']' || byte == '}') && depth > 0) {
      --depth;
    } else if (byte == ',' || byte == ':') {
      ++items;
    }
  }
  return items * kJsonItemSize;
}

std::string_view take_bytes(std::string_view& body, std::uint64_t size) {
  if (size > body.size()) throw wire::Malformed("an output is shorter than it says");
  const std::string_view part = body.substr(0, size);
  body.remove_prefix(size);
  return part;
}

void require_signature(std::string_view type, std::string_view content) {
  if ((type == "image/png" && !content.starts_with(kPngSignature)) ||
      (type == "image/jpeg" && !content.starts_with(kJpegSignature))) {
    throw wire::Malformed("a picture is not of the type that it claims");
  }
}

Display read_display(const wire::Display& message, std::string_view body) {
  if (message.forms.size() > kMaxForms || message.id.size() > kMaxNameSize) {
    throw wire::Malformed("an output has too many forms, or too long a name");
  }
  Display display;
  display.is_last_value = message.is_last_value;
  display.text = valid_utf8(take_bytes(body, message.text_size));
  display.small_png = take_bytes(body, message.small_png_size);
  if (!display.small_png.empty()) require_signature("image/png", display.small_png);
  for (const auto& [type, size] : message.forms) {
    if (!is_mime_type(type) || display.find(type) != nullptr) {
      throw wire::Malformed("an output's form has no MIME type of its own");
    }
    const std::string_view content = take_bytes(body, size);
    require_signature(type, content);
    const bool binary = is_binary(type);
    display.forms.push_back({type, binary ? std::string(content) : valid_utf8(content), binary});
  }
  if (!body.empty()) throw wire::Malformed("an output is longer than it says");
  return display;
}

// What the host will hold for it. Empty if it cannot be held at all.
std::optional<std::uint64_t> weigh(const Display& display) {
  std::uint64_t weight = display.text.size() + display.small_png.size();
  for (const Display::Form& form : display.forms) {
    const auto parsed = is_json(form.type) ? parsed_size(form.content) : 0;
    if (!parsed) return std::nullopt;
    weight += form.content.size() + *parsed;
  }
  return weight;
}

}  // namespace

const Display* Displays::take(const wire::Display& message, std::string_view body,
                              std::uint64_t printed) {
  if (message.action == wire::DisplayAction::kClear) {
    entries_.clear();
    weight_ = pictures_ = dropped_pictures_ = dropped_others_ = 0;
    return nullptr;
  }
  Entry entry{message.id, read_display(message, body)};
  entry.display.position = printed;
  entry.is_picture = entry.display.png() != nullptr;
  entry.weight = weigh(entry.display).value_or(UINT64_MAX);
  return keep(std::move(entry), message.action == wire::DisplayAction::kUpdate);
}

const Display* Displays::keep(Entry entry, bool is_update) {
  auto old = entries_.rend();
  if (is_update) old = std::ranges::find(entries_.rbegin(), entries_.rend(), entry.id, &Entry::id);
  const bool replaces = old != entries_.rend();
  const std::uint64_t weight = weight_ - (replaces ? old->weight : 0);
  const std::size_t pictures =
      pictures_ - (replaces && old->is_picture ? 1 : 0) + (entry.is_picture ? 1 : 0);
  if (entry.weight > room_ - weight || pictures > kMaxPictures ||
      (!replaces && entries_.size() == kMaxOutputs)) {
    ++(entry.is_picture ? dropped_pictures_ : dropped_others_);
    return nullptr;
  }
  weight_ = weight + entry.weight;
  pictures_ = pictures;
  if (!replaces) return &entries_.emplace_back(std::move(entry)).display;
  entry.display.position = old->display.position;
  *old = std::move(entry);
  return &old->display;
}

void Displays::fill(Report& report, const Capture& standard_output,
                    std::vector<Warning>& warnings) {
  for (Entry& entry : entries_) {
    // One without forms has only kept a place for an update.
    if (entry.display.forms.empty()) continue;
    entry.display.position = standard_output.index_in_text(entry.display.position);
    if (const std::string* png = entry.display.png()) report.images.push_back(*png);
    report.outputs.push_back(std::move(entry.display));
  }
  entries_.clear();
  if (bound_texts(report)) {
    warnings.push_back({"output_cut",
                        "The text of what was displayed was cut to " + format_count(*text_limit_) +
                            " characters (Limits.output). Display less, or only a summary.",
                        "output"});
  }
  if (dropped_pictures_ > 0) {
    warnings.push_back(
        {"displays_left_out", format_count(dropped_pictures_) +
                                  " pictures were left out: a step keeps at most 100, within "
                                  "Limits.value_size in all."});
  }
  if (dropped_others_ > 0) {
    warnings.push_back(
        {"displays_left_out", format_count(dropped_others_) +
                                  " outputs were left out: a step keeps at most 1,000, within "
                                  "Limits.value_size in all, and no JSON that is over 100 deep."});
  }
}

bool Displays::bound_texts(Report& report) const {
  if (!text_limit_) return false;
  std::uint64_t left = *text_limit_;
  bool was_cut = false;
  for (Display& display : report.outputs) {
    if (display.text.empty()) continue;
    Capture kept(left);
    kept.add(display.text);
    display.text = left > 0 ? kept.take_text() : "";
    was_cut = was_cut || kept.omitted() > 0;
    left -= std::min(left, kept.characters());
  }
  return was_cut;
}

}  // namespace stepbox::host
