// The source and options that a program keeps, so that it can be compiled again.
#ifndef SHARDC_DRIVER_COMPILED_FROM_H
#define SHARDC_DRIVER_COMPILED_FROM_H

#include "driver/model.h"

// For a model that is a source, once the executable is marked as pretrained if it is so.
void program_keep_source(const LoadedModel *model, Executable *executable);
// For a compiled program: its "source", "options", "plan" or "config", or NULL for any other kind.
const char *program_kept_text(const LoadedModel *model, const char *kind);

#endif
