// A rank's memory over the step, as a stacked chart.
#ifndef SHARDC_REPORT_PICTURES_MEMORY_CHART_H
#define SHARDC_REPORT_PICTURES_MEMORY_CHART_H

#include "report/plan_report.h"

// SVG for the page. It stretches to any width, and takes its colours from the page's classes.
const char *memory_chart(Context *context, const PlanReport *report, const RankForecast *group);

#endif
