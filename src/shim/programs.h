#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>

#include "wire/failed_call.h"

// A second try at what was refused, which under a shell succeeds for the session's own entries in
// /proc, and where there is no /proc, for the process's own descriptors. They fail with EACCES.
int open_in_proc(int start, const char* path, int flags);
FILE* open_stream_in_proc(const char* path, const char* mode);
DIR* open_folder_in_proc(const char* path);

// In a program that the code has started: keeps a failure, to report it if the program then fails.
void note_refusal(const struct FailedCall* call, int error);

// As under confine/file_view.h.
bool lacks_proc(void);
