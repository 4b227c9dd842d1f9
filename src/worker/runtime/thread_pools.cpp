#include "worker/runtime/thread_pools.h"

#include "values/python.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "stepbox/limits.h"
#include "sys/proc_files.h"
#include "sys/tree.h"
#include "worker/runtime/pool_size.h"

namespace stepbox::worker::thread_pools {
namespace {

constexpr std::array kVariables{
    "OMP_NUM_THREADS",      "OPENBLAS_NUM_THREADS",   "MKL_NUM_THREADS",        "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",  "NUMBA_NUM_THREADS",      "POLARS_MAX_THREADS",     "RAYON_NUM_THREADS",
    "TOKIO_WORKER_THREADS", "OPENCV_FOR_THREADS_NUM", "TF_NUM_INTRAOP_THREADS", "NPROC"};  // XLA's.

// A preloaded library has read its variable already, and is told through one of these.
struct Setter {
  std::string_view variable;
  const char* function;
};
constexpr std::array<Setter, 6> kSetters{{
    {"OMP_NUM_THREADS", "omp_set_num_threads"},
    {"MKL_NUM_THREADS", "MKL_Set_Num_Threads"},
    {"OPENBLAS_NUM_THREADS", "openblas_set_num_threads"},
    {"OPENBLAS_NUM_THREADS", "openblas_set_num_threads64_"},
    {"OPENBLAS_NUM_THREADS", "scipy_openblas_set_num_threads"},
    {"OPENBLAS_NUM_THREADS", "scipy_openblas_set_num_threads64_"},
}};

struct LoadedPool {
  void (*set_size)(int) = nullptr;
  // OpenBLAS alone. Its setter first starts all the threads that it ever had. A fork has ended
  // them, and until they are needed these two say how many there will be. Newer builds hide them.
  int* threads_in_use = nullptr;
  int* threads_to_start = nullptr;
  bool can_shrink = true;
  int size = 1;
};

struct {
  std::vector<const char*> variables;
  std::vector<LoadedPool> loaded;
  std::uint64_t cores = 1;
  std::uint64_t size = 1;
} pools;

// A container's quota counts too: more threads than that only wait for each other.
std::uint64_t count_cores() {
  std::array<cpu_set_t, 8> allowed{};
  if (::sched_getaffinity(0, sizeof allowed, allowed.data()) != 0) return 1;
  const auto cores = static_cast<std::uint64_t>(CPU_COUNT_S(sizeof allowed, allowed.data()));
  std::string quota_and_period = sys::read_small_file("/sys/fs/cgroup/cpu.max");
  if (quota_and_period.empty()) {
    quota_and_period = sys::read_small_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") +
                       sys::read_small_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  }
  char* rest = nullptr;
  const long quota = std::strtol(quota_and_period.c_str(), &rest, 10);
  const long period = std::strtol(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return cores;
  return std::min(cores, static_cast<std::uint64_t>((quota + period - 1) / period));
}

void set_variables(std::uint64_t size) {
  const py::Ref environment = py::import("os").attribute("environ");
  const py::Ref value = py::text(std::to_string(size));
  for (const char* name : pools.variables) {
    py::check(PyObject_SetItem(environment.get(), py::text(name).get(), value.get()));
  }
}

void find_pools_in(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  for (const auto& [variable, function] : kSetters) {
    const auto set_size = reinterpret_cast<void (*)(int)>(::dlsym(library, function));
    if (set_size == nullptr || std::ranges::count(pools.variables, variable) == 0 ||
        std::ranges::count(pools.loaded, set_size, &LoadedPool::set_size) > 0) {
      continue;
    }
    LoadedPool& pool = pools.loaded.emplace_back(LoadedPool{set_size});
    if (variable != "OPENBLAS_NUM_THREADS") continue;
    pool.threads_in_use = static_cast<int*>(::dlsym(library, "blas_cpu_number"));
    pool.threads_to_start = static_cast<int*>(::dlsym(library, "blas_num_threads"));
    pool.can_shrink = pool.threads_in_use != nullptr && pool.threads_to_start != nullptr;
  }
  ::dlclose(library);
}

void find_loaded_pools() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        const std::string_view path = library->dlpi_name;
        const std::string_view name = path.substr(path.rfind('/') + 1);
        for (const char* part : {"blas", "omp", "mkl_rt"}) {
          if (name.find(part) == std::string_view::npos) continue;
          static_cast<std::vector<std::string>*>(found)->emplace_back(path);
        }
        return 0;
      },
      &paths);
  std::ranges::for_each(paths, find_pools_in);
}

void resize(std::uint64_t size, bool is_final) {
  if (std::exchange(pools.size, size) != size) set_variables(size);
  const int wanted = static_cast<int>(size);
  for (LoadedPool& pool : pools.loaded) {
    if (pool.size == wanted || (!is_final && !pool.can_shrink)) continue;
    if (wanted < std::exchange(pool.size, wanted) && pool.threads_to_start != nullptr) {
      *pool.threads_in_use = *pool.threads_to_start = wanted;
    } else {
      pool.set_size(wanted);
    }
  }
}

// jemalloc, which pyarrow and polars bring, does without its background threads after a fork.
bool has_thread_that_a_worker_would_miss() {
  bool found = false;
  sys::for_each_name("/proc/self/task", [&](const std::string& id) {
    const std::string name = sys::read_small_file("/proc/self/task/" + id + "/comm");
    found |= id != std::to_string(::getpid()) && !name.empty() && !name.starts_with("jemalloc");
  });
  return found;
}

}  // namespace

void keep_to_one_thread() {
  std::ranges::copy_if(kVariables, std::back_inserter(pools.variables),
                       [](const char* name) { return std::getenv(name) == nullptr; });
  set_variables(1);
}

std::string complain_of_threads() {
  if (!has_thread_that_a_worker_would_miss()) return {};
  // A library that is ready for forks ends its threads for one, and starts them again when needed.
  const pid_t trial = ::fork();
  if (trial == 0) ::_exit(0);
  if (trial > 0) ::waitpid(trial, nullptr, 0);
  // A thread is listed for a moment after it has been joined, and unnamed as it starts.
  for (int look = 0; look < 50; ++look) {
    if (!has_thread_that_a_worker_would_miss()) return {};
    ::usleep(5000);
  }
  return "it starts a thread, which sessions would not get. Let the code import it instead";
}

void size_for_default_session(bool can_keep_threads) {
  if (!can_keep_threads) return;
  pools.cores = count_cores();
  find_loaded_pools();
  resize(pool_size(pools.cores, 1, Limits().threads), false);
}

void size_for_session(std::optional<std::uint64_t> thread_limit, std::uint64_t jobs) {
  resize(pool_size(pools.cores, jobs, thread_limit), true);
}

}  // namespace stepbox::worker::thread_pools
