#define Py_BUILD_CORE_MODULE 1

#include "worker/cpython/frames.h"

#include <frameobject.h>
#include <string.h>

#if PY_VERSION_HEX < 0x030B0000
typedef PyFrameObject Frame;
#elif PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
typedef _PyInterpreterFrame Frame;
#else
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe.h>
typedef _PyInterpreterFrame Frame;
#endif

// The host waits only briefly, and a stack that is read while it changes may seem to have no end.
enum { kMostFrames = 1 << 15, kMostCoroutines = 64, kMostVisits = 1 << 16, kDeepestSearch = 8 };

static Frame** innermost(PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030B0000
  return &thread->frame;
#elif PY_VERSION_HEX < 0x030D0000
  return &thread->cframe->current_frame;
#else
  return &thread->current_frame;
#endif
}

// Null for the frames that the interpreter adds for itself.
static PyCodeObject* code_of(Frame* frame) {
#if PY_VERSION_HEX >= 0x030E0000
  if (frame->owner >= FRAME_OWNED_BY_INTERPRETER) return NULL;
#elif PY_VERSION_HEX >= 0x030C0000
  if (frame->owner == FRAME_OWNED_BY_CSTACK) return NULL;
#endif
#if PY_VERSION_HEX < 0x030D0000
  PyCodeObject* code = frame->f_code;
#else
  PyCodeObject* code = _PyFrame_GetCode(frame);
#endif
  return PyCode_Check(code) ? code : NULL;
}

static int offset_of(Frame* frame) {
#if PY_VERSION_HEX < 0x030B0000
  return 2 * frame->f_lasti;
#else
  return 2 * _PyInterpreterFrame_LASTI(frame);
#endif
}

static int visit_frame(Frame* frame, StepboxFrameVisitor visit, void* context) {
  PyCodeObject* code = code_of(frame);
  if (code == NULL) return 0;
  // Some jumps have no line of their own.
  int line = -1;
  for (int tries = 0; line < 0 && tries < 16; ++tries) {
    line = PyCode_Addr2Line(code, offset_of(frame) - (2 * tries));
  }
  return visit(code, line > 0 ? line : code->co_firstlineno, context);
}

static Frame* frame_of(PyObject* coroutine) {
#if PY_VERSION_HEX < 0x030B0000
  return ((PyCoroObject*)coroutine)->cr_frame;
#else
  return (Frame*)&((PyCoroObject*)coroutine)->cr_iframe;
#endif
}

// A suspended coroutine has what it awaits on top of its stack. cr_await would take a reference.
static PyObject* awaited_by(PyObject* coroutine) {
  Frame* frame = frame_of(coroutine);
#if PY_VERSION_HEX < 0x030B0000
  if (frame == NULL || frame->f_state != FRAME_SUSPENDED) return NULL;
  return frame->f_valuestack[frame->f_stackdepth - 1];
#else
#if PY_VERSION_HEX < 0x030D0000
  if (((PyCoroObject*)coroutine)->cr_frame_state != FRAME_SUSPENDED) return NULL;
#else
  if (((PyCoroObject*)coroutine)->cr_frame_state != FRAME_SUSPENDED_YIELD_FROM) return NULL;
#endif
#if PY_VERSION_HEX < 0x030E0000
  return _PyFrame_StackPeek(frame);
#elif PY_VERSION_HEX < 0x030F0000
  return PyStackRef_AsPyObjectBorrow(_PyFrame_StackPeek(frame));
#else
  return PyStackRef_AsPyObjectBorrow(_PyFrame_StackPeek(frame, 2));  // Under an iterator's index.
#endif
#endif
}

static int text_ends_with(PyObject* text, const char* end) {
  Py_ssize_t at = PyUnicode_GET_LENGTH(text) - (Py_ssize_t)strlen(end);
  while (at >= 0 && *end != '\0' && PyUnicode_READ_CHAR(text, at) == (Py_UCS4)*end) {
    ++at;
    ++end;
  }
  return *end == '\0';
}

static int has_type(PyObject* object, const char* name) {
  return strcmp(Py_TYPE(object)->tp_name, name) == 0;
}

// Coroutines that wait for each other, outermost first.
typedef struct {
  PyObject* links[kMostCoroutines];
  int count;
} Chain;

// Looks for a waiting task's coroutine that is not yet in the chain. asyncio's structs are private,
// but the collector's traversal needs no layout, allocates nothing and takes no references.
typedef struct {
  const Chain* chain;
  int depth;
  int visits;
  PyObject* found;
} Search;

static int take_coroutine(PyObject* object, void* context) {
  Search* search = context;
  if (!PyCoro_CheckExact(object) || awaited_by(object) == NULL) return 0;
  for (int i = 0; i < search->chain->count; ++i) {
    if (search->chain->links[i] == object) return 0;
  }
  search->found = object;
  return 1;
}

static int may_hold_tasks(PyObject* object) {
  return PyDict_CheckExact(object) || PyList_CheckExact(object) || PySet_CheckExact(object) ||
         PyFrame_Check(object) || has_type(object, "_asyncio.FutureIter") ||
         has_type(object, "_GatheringFuture") || has_type(object, "TaskGroup");
}

static int look_for_task(PyObject* object, void* context) {
  Search* search = context;
  const traverseproc traverse = Py_TYPE(object)->tp_traverse;
  if (++search->visits > kMostVisits) return 1;
  if (traverse == NULL) return 0;
  if (has_type(object, "_asyncio.Task")) return traverse(object, take_coroutine, search);
  if (search->depth == kDeepestSearch || !may_hold_tasks(object)) return 0;
  ++search->depth;
  const int ended = traverse(object, look_for_task, search);
  --search->depth;
  return ended;
}

// The next link after `awaited`, which is no coroutine. Null if no task is behind it.
static PyObject* task_behind(PyObject* awaited, const Chain* chain) {
  Search search = {chain, 0, 0, NULL};
  if (look_for_task(awaited, &search) || chain->count == 0) return search.found;
  // wait, wait_for and TaskGroup await a bare future, and have their tasks in local variables.
  PyObject* waiter = chain->links[chain->count - 1];
  const PyCodeObject* code = code_of(frame_of(waiter));
  if (text_ends_with(code->co_filename, "/asyncio/tasks.py") ||
      text_ends_with(code->co_filename, "/asyncio/taskgroups.py")) {
    Py_TYPE(waiter)->tp_traverse(waiter, look_for_task, &search);
  }
  return search.found;
}

static void visit_chain(PyObject* next, int follows_tasks, StepboxFrameVisitor visit,
                        void* context) {
  Chain chain = {.count = 0};
  while (next != NULL && chain.count < kMostCoroutines) {
    if (PyCoro_CheckExact(next)) {
      chain.links[chain.count++] = next;
      next = awaited_by(next);
    } else {
      next = follows_tasks ? task_behind(next, &chain) : NULL;
    }
  }
  while (chain.count > 0) {
    Frame* frame = frame_of(chain.links[--chain.count]);
    if (frame != NULL) visit_frame(frame, visit, context);
  }
}

// The argument of asyncio's run_until_complete, if this is a frame of that.
static PyObject* future_run_by(Frame* frame) {
  const PyCodeObject* code = code_of(frame);
  if (code == NULL || !text_ends_with(code->co_name, "run_until_complete") ||
      !text_ends_with(code->co_filename, "/asyncio/base_events.py")) {
    return NULL;
  }
#if PY_VERSION_HEX < 0x030B0000
  return frame->f_localsplus[1];
#elif PY_VERSION_HEX < 0x030E0000
  return frame->localsplus[1];
#else
  return PyStackRef_AsPyObjectBorrow(frame->localsplus[1]);
#endif
}

void stepbox_visit_stack(PyThreadState* thread, StepboxFrameVisitor visit, void* context) {
  Frame* frame = *innermost(thread);
  int has_found = 0;
  for (int count = 0; frame != NULL && count < kMostFrames; ++count) {
    if (!has_found) visit_chain(future_run_by(frame), 1, visit, context);
    has_found |= visit_frame(frame, visit, context);
#if PY_VERSION_HEX < 0x030B0000
    frame = frame->f_back;
#else
    frame = frame->previous;
#endif
  }
}

void stepbox_visit_coroutine(PyObject* coroutine, StepboxFrameVisitor visit, void* context) {
  visit_chain(coroutine, 0, visit, context);
}

StepboxInstruction stepbox_current_instruction(void) {
  PyThreadState* thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  Frame* frame = thread != NULL ? *innermost(thread) : NULL;
  if (frame == NULL || code_of(frame) == NULL) return (StepboxInstruction){0, 0};
  return (StepboxInstruction){(Py_ssize_t)code_of(frame), offset_of(frame)};
}

void stepbox_forget_stack(void) { *innermost(PyThreadState_Get()) = NULL; }
