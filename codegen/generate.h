#ifndef SHARDC_CODEGEN_GENERATE_H
#define SHARDC_CODEGEN_GENERATE_H

#include "ir/graph.h"
#include "program/executable.h"

// Takes graphs of primitives. The executable has the kernels' source, but no binary yet.
Executable *generate_executable(const Sections *sections, Recipe recipe, Target target);

#endif
