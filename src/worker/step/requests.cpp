#include "worker/step/requests.h"

#include <unistd.h>

#include <algorithm>

#include "sys/scope_exit.h"
#include "wire/messages.h"
#include "worker/cpython/guest.h"
#include "worker/guards/guards.h"
#include "worker/guards/state.h"
#include "worker/runtime/checkpoint.h"
#include "worker/runtime/child_processes.h"
#include "worker/runtime/failed_calls.h"
#include "worker/runtime/print_buffer.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"
#include "worker/runtime/stop.h"
#include "worker/runtime/thread_pools.h"
#include "worker/step/command.h"
#include "worker/step/compile.h"
#include "worker/step/failure.h"
#include "worker/step/prefault.h"
#include "worker/step/script.h"
#include "worker/step/step.h"
#include "worker/step/streams.h"
#include "worker/step/tools.h"

namespace stepbox::worker {
namespace {

constexpr std::size_t kMaxFindingSize = 800;

// For the next step's report.
std::vector<std::string> late_warnings;

// A timer that an earlier step left running may have fired since. As at a REPL's prompt, what its
// handler raises is not the fault of the code that comes next.
void handle_late_signals() {
  if (PyErr_CheckSignals() == 0) return;
  if (stop_raised()) throw py::Error();
  const wire::Failure failure = describe_exception(py::take_exception(), Py_None);
  late_warnings.push_back("Before this step, the signal handler of an earlier one raised " +
                          failure.type +
                          ". Cancel a timer when it is no longer needed, with "
                          "signal.alarm(0) in a finally block.");
}

// All or nothing: a value that cannot be decoded leaves the session as it was.
py::Ref decode_named(const Session& session, const std::vector<wire::NamedPart>& parts,
                     std::string_view body) {
  py::Ref values = py::Ref::own(PyDict_New());
  for (const wire::NamedPart& part : parts) {
    const py::Ref value =
        values::decode(body.substr(0, part.size), session.converter.get(), values::kUnbounded);
    py::check(PyDict_SetItem(values.get(), py::text(part.name).get(), value.get()));
    body.remove_prefix(part.size);
  }
  return values;
}

Reply handle(Session& session, const wire::Run& run, std::string_view body) {
  session.dialect = run.dialect;
  if (run.dialect.imports) guards::terms().rules.imports = run.dialect.imports;
  std::optional<sys::Fd> input = session.channel->take_input();
  if (input) attach_input(std::move(*input));
  session.channel->open_for_calls();
  Reply reply = run_step(session, run.step, body);
  if (input) detach_input();
  std::ranges::move(std::exchange(late_warnings, {}), std::back_inserter(reply.done.warnings));
  reply.done.released_handles = take_released_handles();
  return reply;
}

Reply handle(Session& session, const wire::Script& script, std::string_view body) {
  if (script.compile_only) return compile_script(session, script, body);
  if (std::optional<sys::Fd> input = session.channel->take_input()) attach_input(std::move(*input));
  session.channel->open_for_calls();
  run_script(session, script, body);
}

Reply handle(Session& session, const wire::Command& command, std::string_view body) {
  return run_command(session, command, body);
}

Reply handle(Session& /*session*/, const wire::Check& /*check*/, std::string_view body) {
  Reply reply;
  std::vector<wire::Finding>& findings = reply.done.findings;
  findings = check_source(source_object(body).get());
  findings.resize(std::min(findings.size(), kMaxFindings));
  for (wire::Finding& finding : findings)
    finding.message = finding.message.substr(0, kMaxFindingSize);
  return reply;
}

Reply handle(Session& session, const wire::SetVariables& request, std::string_view body) {
  py::check(PyDict_Update(session.globals.get(), decode_named(session, request.parts, body).get()));
  return {};
}

Reply handle(Session& session, const wire::SetTools& request, std::string_view body) {
  guest_function("tools.registry", "install")(session.globals,
                                              decode_named(session, request.parts, body));
  return {};
}

Reply handle(Session& session, const wire::GetVariable& request, std::string_view /*body*/) {
  const py::Ref value =
      py::Ref::borrow(PyDict_GetItem(session.globals.get(), py::text(request.name).get()));
  if (!value) return {};
  return {{}, values::encode(value.get(), session.converter.get(), session.max_value_size())};
}

Reply handle(Session& session, const wire::Call& call, std::string_view body) {
  // A file that the function does not take must not become a later step's input.
  const sys::ScopeExit drop_file([&] { session.channel->take_input(); });
  const std::size_t dot = call.function.rfind('.');
  const py::Ref function =
      py::import(call.function.substr(0, dot).c_str()).attribute(call.function.c_str() + (dot + 1));
  const py::Ref arguments = values::decode(body, session.converter.get(), values::kUnbounded);
  const py::Ref result = py::Ref::own(PyObject_CallObject(function.get(), arguments.get()));
  return {{}, values::encode(result.get(), session.converter.get(), session.max_value_size())};
}

void send(Session& session, Reply reply) {
  if (in_forked_child()) ::_exit(reply.done.failure ? 1 : 0);
  print_buffer::give_back();
  const wire::SharedBuffer value = wire::share(std::move(reply.value));
  const WithoutGil unlocked;
  session.channel->send_done(std::move(reply.done), value);
  set_answered(true);
}

template <class Request>
void answer(Session& session, wire::Frame& frame) {
  const auto request = frame.as<Request>();
  Reply reply;
  failed_calls::forget();
  allow_stop();
  guards::begin_step(request.limits);
  try {
    handle_late_signals();
    if constexpr (!std::same_as<Request, wire::Script>) leave_script_setting();
    reply = handle(session, request, frame.body.view());
  } catch (const py::Error&) {
    reply.done.failure = describe_exception(py::take_exception(), Py_None);
    reply.done.failure->ran = false;
  }
  guards::end_step();
  forbid_stop();
  reply.done.operations = guards::operations();
  // The host measures memory next, and the request's bytes are not the session's.
  frame = {};
  send(session, std::move(reply));
}

template <class... Requests>
void answer_one_of(Session& session, wire::Frame& frame) {
  const wire::FrameType type = frame.type;
  ((type == Requests::kType ? answer<Requests>(session, frame) : void()), ...);
}

// Returns the temporary folder of a shell.
std::string confine_to_workspace(const confine::Plan& plan, sys::Fd ruleset,
                                 const wire::Setup& setup) {
  const auto enter = [&] {
    sys::check(::chdir(setup.workspace.c_str()), "enter the workspace " + setup.workspace);
  };
  enter();
  confine::Grants grants =
      confine::own_grants(setup.workspace, setup.private_folder, plan.settings.shell);
  grants.read = setup.read;
  grants.write = setup.write;
  const std::vector<std::string> covered =
      confine::confine_worker(plan, std::move(ruleset), grants);
  // It may be a new mount by now.
  if (!covered.empty() || plan.view) enter();
  if (grants.covers.empty()) return {};
  const confine::Cover& tmp = grants.covers.front();
  return std::ranges::count(covered, tmp.target) > 0 ? tmp.target : tmp.source;
}

void set_up(Session& session, const confine::Plan& plan, sys::Fd ruleset, wire::Setup setup) {
  Reply reply;
  try {
    const std::string temporary = confine_to_workspace(plan, std::move(ruleset), setup);
    thread_pools::size_for_session(setup.threads, setup.jobs);
    const py::Ref enter_workspace = guest_function("startup", "enter_workspace");
    if (setup.private_folder.empty()) {
      enter_workspace(path_object(setup.workspace));
    } else {
      const std::string run = setup.private_folder + confine::kRunFolder;
      const std::string home =
          plan.settings.shell ? setup.private_folder + confine::kHomeFolder : "";
      enter_workspace(path_object(setup.workspace), path_object(run), path_object(home),
                      path_object(temporary));
      note_start_for_commands(setup.workspace, run + "/refusals");
    }
    for (const auto* paths : {&setup.read, &setup.write}) {
      for (const std::string& path : *paths) {
        if (path == setup.workspace) continue;
        guest_function("startup", "note_grant")(
            path_object(path), py::Ref::borrow(paths == &setup.write ? Py_True : Py_False));
      }
    }
    guards::set_rules(setup.rules, session.globals.get());
  } catch (const py::Error&) {
    reply.done.failure = describe_exception(py::take_exception(), Py_None);
  } catch (const std::exception& fault) {
    reply.done.failure = wire::Failure{.message = fault.what()};
  }
  const bool failed = reply.done.failure.has_value();
  send(session, std::move(reply));
  // A process that is not confined must never run code.
  if (!failed) return;
  for (;;) ::pause();
}

void checkpoint(Session& session, bool expects_step, std::string_view scope) {
  before_checkpoint();
  const auto in_pause = [&] {
    if (expects_step) prefault_if_idle(session);
  };
  const auto resumption = scope == wire::kMainThreadOnly
                              ? take_main_thread_checkpoint()
                              : take_checkpoint(in_pause, scope != wire::kSharedPages);
  if (!resumption) return;
  if (resumption->lost_threads) {
    session.has_lost_threads = true;
    // One of them may have been inside the old channel, which then cannot be destroyed.
    [[maybe_unused]] const Channel* const abandoned = session.channel.release();
    session.channel = std::make_unique<Channel>();
  }
  session.channel->start_over();
  after_promotion();
  if (resumption->lost_file_locks) {
    late_warnings.emplace_back(
        "A lock that the code held on a file could not be taken again when the session went back. "
        "Another process may hold it.");
  }
  if (resumption->reason == wire::Promotion::kRollback) prefault_if_idle(session);
}

wire::Frame next_request(Session& session) {
  const WithoutGil unlocked;
  wire::Frame frame = session.channel->next_request();
  set_answered(false);
  return frame;
}

}  // namespace

void serve_session(Session& session, const confine::Plan& plan, sys::Fd ruleset) {
  prefault_if_idle(session);
  set_up(session, plan, std::move(ruleset), next_request(session).as<wire::Setup>());
  for (wire::FrameType last = wire::FrameType::kSetup;;) {
    wire::Frame frame = next_request(session);
    // After these two the worker is there to be forked, and its forks need the core.
    const bool expects_step =
        last != wire::FrameType::kCheckpoint && last != wire::FrameType::kScript;
    last = frame.type;
    if (frame.type == wire::FrameType::kCheckpoint) {
      checkpoint(session, expects_step, frame.body.view());
    } else {
      answer_one_of<wire::Run, wire::Script, wire::Check, wire::SetVariables, wire::SetTools,
                    wire::GetVariable, wire::Call, wire::Command>(session, frame);
    }
  }
}

}  // namespace stepbox::worker
