// Writes what machine_parse reads.
#ifndef SHARDC_REPORT_MACHINE_TEXT_H
#define SHARDC_REPORT_MACHINE_TEXT_H

#include "plan/machine_file.h"

// The rates are those that are reached, so the text has no `efficiency`. It ends with a newline.
const char *machine_text(Context *context, const Machine *machine);

#endif
