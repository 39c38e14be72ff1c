// Machines as small JSON files. Those in plan/machines/ are built in.
#ifndef SHARDC_PLAN_MACHINE_FILE_H
#define SHARDC_PLAN_MACHINE_FILE_H

#include "plan/machine.h"
#include "support/text.h"

enum { MACHINE_VERSION = 1 };

// A built-in name, such as "cpu" or "h100", comes before a file of that name.
const Machine *machine_load(Context *context, const char *name_or_path);
// `path` stands for the text in messages.
const Machine *machine_parse(Context *context, const char *path, Bytes text);

#endif
