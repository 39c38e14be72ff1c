// What `shardc bench-comm` prints and writes.
#ifndef SHARDC_REPORT_COMM_REPORT_H
#define SHARDC_REPORT_COMM_REPORT_H

#include "plan/links/links.h"

typedef struct {
    const CommBench *bench;
    const Machine *base;   // NULL unless a machine file is wanted
    const MachineFit *fit; // NULL until the links are fitted for that file
} CommReport;

const char *comm_report_text(Context *context, const CommReport *report);
const char *comm_report_json(Context *context, const CommReport *report);
// It needs a fit. A comment says which figures were measured.
const char *comm_report_machine(Context *context, const CommReport *report);

#endif
