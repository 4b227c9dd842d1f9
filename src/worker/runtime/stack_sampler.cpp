#include "worker/runtime/stack_sampler.h"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <csetjmp>
#include <csignal>
#include <cstdlib>

#include "sys/fd.h"
#include "worker/cpython/frames.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

constexpr std::array kFatalSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
// The code or its timers may send these, and by default they end the process.
constexpr std::array kEndingSignals{SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGTERM,
                                    SIGHUP,  SIGQUIT,   SIGUSR1, SIGUSR2, SIGTRAP};
constexpr int kMostThreads = 64;
constexpr std::size_t kFaultStackSize = std::size_t{64} << 10;

OperationCount count_operations = nullptr;
std::atomic<PyObject*> awaiting_coroutine = nullptr;
std::atomic<PyCodeObject*> last_code = nullptr;
std::atomic<int> last_line = 0;
std::atomic<bool> answered = false;
std::atomic<PyObject*> script_file = nullptr;
std::atomic<std::uint32_t> script_step = 0;

// A signal can catch the interpreter halfway through a change to its stack. A fault while we read
// it must cost only the rest of the reading.
std::atomic<pthread_t> reader{};
sigjmp_buf abandon_reading;

void copy_name(PyObject* name, std::array<char, 56>& to) {
  const auto length = static_cast<std::size_t>(PyUnicode_GET_LENGTH(name));
  to = {};
  for (std::size_t i = 0; i < std::min(length, to.size()); ++i) {
    const Py_UCS4 character = PyUnicode_READ_CHAR(name, static_cast<Py_ssize_t>(i));
    to[i] = character < 0x80 ? static_cast<char>(character) : '?';
  }
}

// Past the notice's room, the last place goes to the outermost frame.
int add_frame(const PyCodeObject* code, int line, void* context) {
  const std::uint32_t step = step_of(code);
  if (step == 0) return 0;
  auto& notice = *static_cast<wire::Notice*>(context);
  notice.frame_count = std::min(++notice.depth, wire::Notice::kMaxFrames);
  wire::NoticeFrame& frame = notice.frames[notice.frame_count - 1];
  frame.step = step;
  frame.line = static_cast<std::uint32_t>(line);
  copy_name(code->co_name, frame.function);
  return 1;
}

bool reaches_module(const wire::Notice& notice) {
  return notice.frame_count > 0 &&
         std::string_view(notice.frames[notice.frame_count - 1].function.data(), 8) == "<module>";
}

// The main thread may only be waiting for one of these, or for the GIL that it holds.
void add_other_threads(wire::Notice& notice) {
  std::uint32_t slot = notice.frame_count;
  PyThreadState* thread = PyInterpreterState_ThreadHead(state.main_thread_state->interp);
  for (int count = 0; thread != nullptr && count < kMostThreads; ++count) {
    if (thread != state.main_thread_state && slot < wire::Notice::kMaxFrames) {
      wire::Notice stack;
      stepbox_visit_stack(thread, add_frame, &stack);
      if (stack.frame_count > 0) notice.frames[slot++] = stack.frames[0];
    }
    thread = PyThreadState_Next(thread);
  }
}

void read_frames(wire::Notice& notice) {
  PyThreadState* own =
      notice.kind == wire::NoticeKind::kSample ? nullptr : PyGILState_GetThisThreadState();
  if (own != nullptr && own != state.main_thread_state)
    stepbox_visit_stack(own, add_frame, &notice);
  stepbox_visit_stack(state.main_thread_state, add_frame, &notice);
  if (PyObject* coroutine = awaiting_coroutine; coroutine != nullptr && !reaches_module(notice)) {
    stepbox_visit_coroutine(coroutine, add_frame, &notice);
  }
  if (const PyCodeObject* code = last_code; code != nullptr && notice.frame_count == 0) {
    add_frame(code, last_line, &notice);
  }
  if (notice.kind == wire::NoticeKind::kSample) add_other_threads(notice);
}

void on_sample_signal(int /*number*/) {
  const int saved_errno = errno;
  send_position(wire::NoticeKind::kSample, answered ? 1 : 0, 0);
  errno = saved_errno;
}

void on_fatal_signal(int number) {
  if (::pthread_equal(reader, ::pthread_self()) != 0) ::siglongjmp(abandon_reading, 1);
  send_position(wire::NoticeKind::kFault, static_cast<std::uint32_t>(number), 0);
  ::_exit(128 + number);
}

// The handler has been reset, so the signal then has its usual effect.
void on_ending_signal(int number) {
  send_position(wire::NoticeKind::kFault, static_cast<std::uint32_t>(number), 0);
  ::kill(::getpid(), number);
  ::_exit(128 + number);
}

// Python's `signal` module still shows them as SIG_DFL, and replaces these handlers as usual.
void watch_ending_signals() {
  struct sigaction action{};
  action.sa_handler = on_ending_signal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER | static_cast<int>(SA_RESETHAND);
  for (const int number : kEndingSignals) {
    struct sigaction current{};
    ::sigaction(number, nullptr, &current);
    if (current.sa_handler == SIG_DFL) ::sigaction(number, &action, nullptr);
  }
}

void (*expected_exit)(int status) = nullptr;
PyMethodDef real_exit;
PyMethodDef watched_exit;

PyObject* exit_with_position(PyObject* module, PyObject* const* arguments, Py_ssize_t count,
                             PyObject* keywords) {
  if (count == 1 && keywords == nullptr && PyLong_Check(arguments[0])) {
    int overflow = 0;
    const long status = PyLong_AsLongAndOverflow(arguments[0], &overflow);
    if (expected_exit == nullptr) {
      send_position(wire::NoticeKind::kExit, 0, 0);
    } else if (overflow == 0 && status == static_cast<int>(status)) {
      expected_exit(static_cast<int>(status));
    }
  }
  using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
  return reinterpret_cast<Fast>(reinterpret_cast<void*>(real_exit.ml_meth))(module, arguments,
                                                                            count, keywords);
}

// os._exit stays the same object, with the same name and signature.
void watch_exit() {
  const py::Ref function = py::import("posix").attribute("_exit");
  if (!PyCFunction_Check(function.get())) return;
  PyMethodDef*& definition = reinterpret_cast<PyCFunctionObject*>(function.get())->m_ml;
  if (definition->ml_flags != (METH_FASTCALL | METH_KEYWORDS)) return;
  real_exit = watched_exit = *definition;
  watched_exit.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(exit_with_position));
  definition = &watched_exit;
}

}  // namespace

void install_stack_sampler(OperationCount operations) {
  count_operations = operations;
  static std::array<char, kFaultStackSize> fault_stack;
  const stack_t stack{.ss_sp = fault_stack.data(), .ss_size = fault_stack.size()};
  sys::check(::sigaltstack(&stack, nullptr), "set a stack for faults");

  struct sigaction action{};
  action.sa_handler = on_sample_signal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sys::check(::sigaction(wire::kSampleSignal, &action, nullptr), "handle the sample signal");
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (const int number : kFatalSignals) ::sigaction(number, &action, nullptr);
  watch_ending_signals();
  watch_exit();
  std::atexit([] {
    if (expected_exit == nullptr) send_position(wire::NoticeKind::kExit, 0, 0);
  });
}

void expect_exit(void (*before_exit)(int status)) { expected_exit = before_exit; }

void set_script_file(py::Ref filename, std::uint32_t step) {
  script_step = step;
  Py_XDECREF(script_file.exchange(filename.release()));
}

LastPlace::LastPlace(py::Ref code, int line) : code_(std::move(code)) {
  last_line = line;
  last_code = reinterpret_cast<PyCodeObject*>(code_.get());
}

LastPlace::~LastPlace() { last_code = nullptr; }

void set_awaiting_coroutine(PyObject* coroutine) { awaiting_coroutine = coroutine; }

void set_answered(bool value) { answered = value; }

void send_notice(const wire::Notice& notice) noexcept {
  sys::retry_interrupted([&] { return ::send(kControlFd, &notice, sizeof notice, MSG_NOSIGNAL); });
}

void send_position(wire::NoticeKind kind, std::uint32_t detail, std::uint64_t amount) noexcept {
  wire::Notice notice{kind, detail, amount, count_operations().value_or(wire::Notice::kNotCounted)};
  pthread_t nobody{};
  if (reader.compare_exchange_strong(nobody, ::pthread_self())) {
    if (sigsetjmp(abandon_reading, 1) == 0) read_frames(notice);
    reader = pthread_t{};
  }
  send_notice(notice);
}

std::uint32_t step_of(const PyCodeObject* code) noexcept {
  PyObject* filename = code->co_filename;
  if (PyObject* script = script_file;
      script != nullptr && PyUnicode_Compare(filename, script) == 0) {
    return script_step;
  }
  if (!PyUnicode_IS_ASCII(filename)) return 0;
  std::string_view name = py::ascii_view(filename);
  if (!name.starts_with(kStepFilePrefix)) return 0;
  name.remove_prefix(kStepFilePrefix.size());
  std::uint32_t step = 0;
  std::from_chars(name.data(), name.data() + name.size(), step);
  return step;
}

}  // namespace stepbox::worker
