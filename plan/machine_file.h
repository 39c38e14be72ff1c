// Machines as small JSON files. Those in plan/machines/ are built in, and this CPU's is measured.
#ifndef SHARDC_PLAN_MACHINE_FILE_H
#define SHARDC_PLAN_MACHINE_FILE_H

#include "plan/machine.h"
#include "support/text.h"

enum { MACHINE_VERSION = 1 };

// A built-in name, such as "cpu" or "h100", comes before a file of that name.
const Machine *machine_load(Context *context, const char *name_or_path);
// `path` stands for the text in messages.
const Machine *machine_parse(Context *context, const char *path, Bytes text);

// Gives the text of a machine file, which also replaces the one in the cache.
const char *measure_cpu(Context *context);
// From the cache, or else measured. Where that cannot be done, it gives `otherwise` and a notice.
const Machine *measured_cpu(Context *context, const Machine *otherwise);

#endif
