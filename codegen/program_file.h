// An executable as a file: docs/programs.md describes the format.
#ifndef SHARDC_CODEGEN_PROGRAM_FILE_H
#define SHARDC_CODEGEN_PROGRAM_FILE_H

#include "codegen/executable.h"

enum { PROGRAM_VERSION = 1, PROGRAM_MAGIC_BYTES = 8, MAX_PROGRAM_BYTES = 1 << 30 };

bool program_is_compiled(Bytes start);
Bytes program_encode(Context *context, const Executable *executable);
// Throws, naming `path`, if the bytes are damaged or of a later version. They must outlive the result.
Executable *program_decode(Context *context, const char *path, Bytes bytes);

// Keeps only the named outputs, and what they need.
void program_select_outputs(Context *context, Executable *executable, const Names *wanted);

#endif
