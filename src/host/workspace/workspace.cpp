#include "host/workspace/workspace.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "host/workspace/file_names.h"
#include "sys/beneath.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

std::uint64_t measure(const std::string& path) {
  return sys::TreeWalk(path, 0).advance(std::chrono::hours(24)).value_or(0);
}

// A killed worker may still finish the system call that it was in.
void remove_folder(const std::string& path) {
  for (int attempt = 0; attempt < 3 && !sys::remove_tree(path); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace

Workspace::Workspace(std::string path, bool is_private, std::string private_folder)
    : path_(std::move(path)),
      is_private_(is_private),
      private_folder_(std::move(private_folder)),
      tracked_(TrackedFolder::at(path_)) {
  if (is_private_) first_size_ = 0;
}

Workspace::~Workspace() {
  // First, so that the removal raises no events.
  tracked_.reset();
  if (is_private_) remove_folder(path_);
  if (!private_folder_.empty()) remove_folder(private_folder_);
}

FileReader Workspace::open_file(std::string_view path,
                                std::optional<std::uint64_t> size_limit) const {
  // The lock keeps a rollback from showing half of its work.
  const auto lock = tracked_->lock();
  FileReader reader(tracked_->root(), path);
  if (size_limit && reader.size() > *size_limit) {
    throw FileError(EFBIG, path,
                    "The file has " + std::to_string(reader.size()) + " bytes, over the limit of " +
                        std::to_string(*size_limit) + " (Limits.value_size)");
  }
  return reader;
}

void Workspace::reserve(std::string_view path, std::uint64_t size, std::uint64_t growth_limit) {
  if (!first_size_) first_size_ = measure(path_);
  const auto blocks_for = [](std::uint64_t bytes) {
    return std::max<std::uint64_t>(1, (bytes + sys::kLeastEntrySize - 1) / sys::kLeastEntrySize);
  };
  // Each folder on the way may be new.
  const std::uint64_t needed =
      (blocks_for(size) + std::ranges::count(path, '/')) * sys::kLeastEntrySize;
  if (growth_ + needed > growth_limit) {
    const std::uint64_t now = measure(path_);
    growth_ = now - std::min(now, *first_size_);
    std::uint64_t replaced = 0;
    try {
      replaced = std::min(FileReader(tracked_->root(), path).space(), growth_);
    } catch (const FileError&) {
      replaced = 0;
    }
    if (growth_ - replaced + needed > growth_limit) {
      throw FileError(EDQUOT, path,
                      "The workspace would grow past the limit of " + std::to_string(growth_limit) +
                          " bytes (Limits.disk)");
    }
  }
  growth_ += needed;
}

void Workspace::write_file(std::string_view path, std::string_view content,
                           std::optional<std::uint64_t> growth_limit) {
  const auto lock = tracked_->lock();
  if (growth_limit) reserve(path, content.size(), *growth_limit);
  const std::string scratch = sys::scratch_name();
  const std::string written = replace_file(tracked_->root(), path, content, scratch);
  tracked_->index().note_scratch_name(sys::join(sys::parent_of(written), scratch));
  tracked_->credit_host(written);
}

std::vector<std::string> Workspace::list_files() const {
  const auto lock = tracked_->lock();
  if (!tracked_->root().open()) throw FileError(errno, ".");
  FileIndex& index = tracked_->index();
  index.refresh(FileIndex::Effort::kQuick);
  if (index.is_stale()) throw FileError(EIO, ".", "The workspace could not be read");
  if (index.is_over_capacity()) {
    throw FileError(EOVERFLOW, ".", "The workspace holds too many files to list");
  }
  std::vector<std::string> paths;
  for (const auto& [path, entry] : index.entries()) {
    if (entry.status.is_file() && !is_cache(path)) paths.push_back(path);
  }
  return paths;
}

}  // namespace stepbox::host
