#include "worker/template.h"

#include "values/python.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "confine/confine.h"
#include "sys/packets.h"
#include "sys/process.h"
#include "wire/launch.h"
#include "wire/messages.h"
#include "worker/bytecode.h"
#include "worker/cpython/frames.h"
#include "worker/cpython/guest.h"
#include "worker/cpython/observers.h"
#include "worker/guards/guards.h"
#include "worker/relay.h"
#include "worker/runtime/checkpoint/copy_ahead.h"
#include "worker/runtime/checkpoint/threads.h"
#include "worker/runtime/child_processes.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/failed_calls.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"
#include "worker/runtime/stop.h"
#include "worker/runtime/thread_pools.h"
#include "worker/step/requests.h"
#include "worker/step/script.h"
#include "worker/step/shutdown.h"
#include "worker/step/step.h"
#include "worker/step/streams.h"

namespace stepbox::worker {
namespace {

// Empty if all went well.
std::string preload(const std::vector<std::string>& modules) {
  for (const std::string& name : modules) {
    std::string complaint = py::utf8(guest_function("startup", "preload")(py::text(name)).get());
    if (complaint.empty()) complaint = thread_pools::complain_of_threads();
    if (!complaint.empty())
      return std::string("cannot preload ").append(name).append(": ").append(complaint);
  }
  return {};
}

std::vector<std::string> paths_in(const py::Ref& list) {
  std::vector<std::string> paths;
  for_each_item(list, [&](PyObject* path) {
    paths.emplace_back(bytes_of(py::Ref::own(PyUnicode_EncodeFSDefault(path)).get()));
  });
  return paths;
}

// Advice on a refusal rests on this.
void tell_guest(const confine::Plan& plan) {
  const py::Ref active = py::Ref::own(PyList_New(0));
  for (const Protection& each : plan.protections) {
    if (each.active) py::check(PyList_Append(active.get(), py::text(each.name).get()));
  }
  guest_function("startup", "note_protections")(active,
                                                py::Ref::own(PyLong_FromLong(plan.landlock_abi)),
                                                py::Ref::borrow(plan.view ? Py_True : Py_False));
  failed_calls::listen();
}

confine::Plan confine_self(const wire::TemplateSetup& setup) {
  confine::Settings settings{.mode = setup.confinement,
                             .network = setup.network,
                             .processes = setup.processes,
                             .has_host_list = setup.has_host_list,
                             .shell = setup.shell,
                             .landlock_abi_cap = setup.landlock_abi_cap,
                             .without_listener = setup.without_listener,
                             .without_namespaces = setup.without_namespaces,
                             .has_pidfds = sys::has_pidfds()};
  const auto flag = [](bool value) { return py::Ref::own(PyBool_FromLong(value)); };
  settings.library_paths = paths_in(guest_function("startup", "readable_paths")(
      flag(setup.network), flag(setup.has_host_list), flag(setup.processes), flag(setup.shell)));
  settings.package_paths = paths_in(guest_function("grants", "package_paths")());
  if (setup.network || setup.has_host_list) {
    settings.certificate_files = paths_in(guest_function("grants", "certificate_files")());
  }
  settings.least_descriptors = kControlFd + 1;
  return confine::confine_template(std::move(settings));
}

// The first step in a process is several times slower than the second.
void run_trial_step(Session& session) {
  guards::begin_step(state.limits);
  run_step(session, 0, "[len(str(n)) + 1 for n in range(2)][0]");
  guards::end_step();
  guest_function("step.sources", "drop")(py::text("<step 0>"));
}

// After the last import. What Python caches here, no worker has to copy a page for.
void warm_up() {
  constexpr int kRunsUntilSpecialised = 10;
  for (int run = 0; run < kRunsUntilSpecialised; ++run) {
    guest_function("compat.seeds", "renew")();
    run_trial_step(Session::current());
  }
  warm_up_scripts(Session::current());
  note_template_memory();
}

std::optional<confine::Plan> get_ready(const wire::TemplateSetup& setup,
                                       wire::TemplateReady& ready) {
  if (setup.version != wire::kProtocolVersion) {
    ready.failure = "this interpreter has another version of stepbox. Install the same in both";
    return std::nullopt;
  }
  // Binds the symbols that each worker needs first, before any library has a hook to run.
  if (stepbox_is_observed() == 0) {
    PyOS_BeforeFork();
    PyOS_AfterFork_Child();
  }
  Session& session = Session::current();
  state.main_thread = ::pthread_self();
  state.main_thread_state = PyThreadState_Get();
  state.is_confined = setup.confinement != Confinement::kOff;
  state.has_processes = state.is_confined && setup.processes;
  install_streams();
  Shutdown::install();
  guest_function("compat.libraries", "install")(
      py::Ref::borrow(state.is_confined ? Py_True : Py_False),
      py::Ref::borrow(setup.processes ? Py_True : Py_False));
  if (state.has_processes) guest_function("advice.waiting", "install")();
  thread_pools::keep_to_one_thread();
  ready.failure = preload(setup.preload);
  ready.is_callers_mistake = !ready.failure.empty();
  if (ready.is_callers_mistake) return std::nullopt;
  thread_pools::size_for_default_session(prepare_to_keep_threads());
  guards::install();
  install_stop();
  install_stack_sampler(guards::operations);
  run_trial_step(session);
  if (!setup.warm_up_later) guest_function("startup", "warm_up")();
  try {
    confine::Plan plan = confine_self(setup);
    ready.failure = py::utf8(guest_function("startup", "lost_library")().get());
    if (!ready.failure.empty()) return std::nullopt;
    if (plan.refuses_truncate) guest_function("compat.libraries", "truncate_by_descriptor")();
    if (plan.guards_files()) report_uncompiled_files();
    tell_guest(plan);
    ready.can_fork = plan.can_fork && plan.settings.has_pidfds;
    ready.has_own_mounts = !plan.seal.empty();
    ready.hides_files = state.hides_files = plan.view.has_value();
    ready.protections = plan.protections;
    return plan;
  } catch (const confine::Unavailable& missing) {
    ready.failure = missing.what();
    return std::nullopt;
  }
}

// Under memory pressure, the kernel should take a worker before it takes the host.
void volunteer_for_oom_kill() {
  const sys::Fd score(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t written = ::write(score.get(), "500", 3);
}

void greet_host(int control, const wire::Notice& hello, std::initializer_list<int> fds) {
  if (sys::send_packet(control, std::as_bytes(std::span(&hello, 1)), fds)) return;
  // The kernel counts the unread descriptors of all of a user's processes against this limit.
  sys::fail(errno == ETOOMANYREFS ? "pass descriptors to the host (raise ulimit -n)"
                                  : "greet the host");
}

[[noreturn]] void become_worker(const confine::Plan& plan, wire::LinkEnds link) {
  ::dup2(link.standard_error.get(), STDERR_FILENO);  // Where the host looks if this fails.
  std::signal(SIGCHLD, SIG_DFL);
  const bool is_relayed = !plan.settings.has_pidfds;
  const wire::Notice hello{wire::NoticeKind::kHello, is_relayed ? wire::kIsRelayed : 0};
  if (is_relayed) greet_host(link.control.get(), hello, {fork_below_relay().get()});
  // A session of its own: in a mere process group, the worker's death would hang up its standby.
  sys::check(::setsid(), "start a session");
  install_link(std::move(link));
  if (state.has_processes) unlink_forked_children();
  PyOS_AfterFork_Child();
  guest_function("compat.seeds", "renew")();
  sys::Fd pidfd = is_relayed ? sys::Fd() : sys::open_pidfd(::getpid());
  if (!pidfd && !is_relayed) sys::fail("open a pidfd");
  confine::Prepared prepared = confine::prepare_worker(plan);
  greet_host(kControlFd, hello, {pidfd.get(), prepared.listener.get()});
  pidfd.reset();
  prepared.listener.reset();
  serve_session(Session::current(), plan, std::move(prepared.ruleset));
}

void fork_worker(const confine::Plan& plan, wire::LinkEnds link) {
  PyOS_BeforeFork();
  const pid_t child = ::fork();
  if (child == 0) become_worker(plan, std::move(link));
  if (child < 0) ::dprintf(link.standard_error.get(), "could not fork: %m");
  PyOS_AfterFork_Parent();
}

// Waits for the host's next order. One for a worker is left unread, and then this is false.
bool serve_other_order(const confine::Plan& plan) {
  std::byte order{};
  sys::retry_interrupted([&] { return ::recv(wire::kHostSocketFd, &order, 1, MSG_PEEK); });
  if (order != wire::kCompilerOrder && order != wire::kPreloadJudgeOrder) return false;
  const sys::Descriptors passed = sys::receive_descriptors(wire::kHostSocketFd);
  if (order == wire::kCompilerOrder) {
    fork_compiler(plan, passed[0]);
  } else {
    guest_function("startup", "preload_judge")();
    warm_up();
  }
  return true;
}

void serve_launches() {
  wire::FrameReader reader;
  const auto first = wire::receive_frame(reader, wire::kHostSocketFd);
  if (!first) return;
  const auto setup = first->as<wire::TemplateSetup>();
  volunteer_for_oom_kill();
  wire::TemplateReady ready;
  const auto plan = get_ready(setup, ready);
  wire::FrameWriter writer;
  writer.add(ready);
  if (!writer.drain_to(wire::kHostSocketFd) || !plan) return;

  struct sigaction reaper{};
  reaper.sa_handler = [](int) { wire::report_exits(); };
  reaper.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  sys::check(::sigaction(SIGCHLD, &reaper, nullptr), "watch for workers' ends");
  if (!setup.warm_up_later) warm_up();
  for (bool is_cold = setup.warm_up_later;; is_cold = false) {
    while (serve_other_order(*plan)) {
    }
    std::optional<wire::LinkEnds> link = wire::receive_link(wire::kHostSocketFd);
    if (!link) return;
    fork_worker(*plan, std::move(*link));
    if (!is_cold) continue;
    guest_function("startup", "warm_up")();
    warm_up();
  }
}

}  // namespace

void serve_as_template() {
  // Or warnings and stack dumps would show the script that called us.
  stepbox_forget_stack();
  try {
    serve_launches();
    ::_exit(0);
  } catch (const py::Error&) {
    PyErr_Print();
  } catch (const std::exception& fault) {
    ::dprintf(STDERR_FILENO, "stepbox: %s\n", fault.what());
  }
  ::_exit(1);
}

}  // namespace stepbox::worker
