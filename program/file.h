// Executables of one model as a file: docs/formats.md describes the format.
#ifndef SHARDC_PROGRAM_FILE_H
#define SHARDC_PROGRAM_FILE_H

#include "program/executable.h"

enum { PROGRAM_VERSION = 7, PROGRAM_MAGIC_BYTES = 8, MAX_PROGRAM_BYTES = 1 << 30 };

typedef VEC(Executable *) Executables;

bool program_is_compiled(Bytes start);
Bytes program_encode(Context *context, const Executables *executables);
// Of all that does not depend on where it was compiled, as its paths and its binary do.
uint64_t program_hash(Context *context, const Executable *executable);
// Throws, naming `path`, if the bytes are damaged or need a later shardc. They must outlive the result.
Executables program_decode(Context *context, const char *path, Bytes bytes);

// Keeps only the named outputs of a run, and what they need.
void program_select_outputs(Context *context, Executable *executable, const Names *fetched);

#endif
