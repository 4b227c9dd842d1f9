#pragma once

#include <Python.h>

// Reads the interpreter's stack without the GIL and without allocating, as a signal handler must.
// It is C, and alone in using CPython's internal headers, which are not valid C++.
#ifdef __cplusplus
extern "C" {
#endif

// Returns whether the frame was of interest.
typedef int (*StepboxFrameVisitor)(const PyCodeObject* code, int line, void* context);

// Innermost first. An event loop that runs nothing of interest stands for what it waits for.
void stepbox_visit_stack(PyThreadState* thread, StepboxFrameVisitor visit, void* context);

// The frames of a coroutine that has not finished and of those that it awaits, innermost first.
void stepbox_visit_coroutine(PyObject* coroutine, StepboxFrameVisitor visit, void* context);

// What the calling thread is running: a code object's address, and tb_lasti. Zeros if nothing.
typedef struct {
  Py_ssize_t code;
  int offset;
} StepboxInstruction;
StepboxInstruction stepbox_current_instruction(void);

// Makes the code that runs next the bottom of the stack. The caller must never return to Python.
void stepbox_forget_stack(void);

#ifdef __cplusplus
}
#endif
