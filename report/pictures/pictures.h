// A plan as pictures. Both need the model's source, and a report of it.
#ifndef SHARDC_REPORT_PICTURES_PICTURES_H
#define SHARDC_REPORT_PICTURES_PICTURES_H

#include "report/plan_report.h"

// The sharded graph, with a caption and a legend.
const char *picture_dot(Context *context, const LoadedModel *model, const PlanReport *report);
// One HTML file that needs no other. It runs Graphviz.
const char *picture_page(Context *context, const LoadedModel *model, const PlanReport *report);

#endif
