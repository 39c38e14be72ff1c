// A plan as pictures. Both need the model's source, and a report of it.
#ifndef SHARDC_API_PICTURES_PICTURES_H
#define SHARDC_API_PICTURES_PICTURES_H

#include "api/plan_report.h"

// The sharded graph, with a caption and a legend.
const char *picture_dot(Context *context, const shardc_model *model, const PlanReport *report);
// One HTML file that needs no other. It runs Graphviz.
const char *picture_page(Context *context, const shardc_model *model, const PlanReport *report);

#endif
