#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

// What a path, relative to the workspace, says of a file's purpose.
namespace stepbox::host {

// What SQLite and DuckDB add to a database's name, for the files that must agree with it.
inline constexpr std::array<std::string_view, 4> kSideFileSuffixes{"-journal", "-wal", "-shm",
                                                                   ".wal"};

// The database that `path` is a side file of, or else `path`.
std::string_view main_file_of(std::string_view path);

// In __pycache__, or in a hidden folder with "cache" in its name; or a semaphore's file.
bool is_cache(std::string_view path);

// What libraries leave in a home and temporary folder, which the workspace is too: caches, hidden
// folders at the top, and names that Python's tempfile makes.
bool is_by_product(std::string_view path);

// In a folder that a tool keeps for itself, at any depth: version control's, installed packages, or
// one that has the mark of a virtual environment or of a cache. `exists` knows the workspace.
bool is_kept_by_tool(std::string_view path, const std::function<bool(const std::string&)>& exists);

}  // namespace stepbox::host
