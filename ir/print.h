#ifndef SHARDC_IR_PRINT_H
#define SHARDC_IR_PRINT_H

#include "ir/graph.h"
#include "support/text.h"

// A line for each op, such as `%7: f32[batch, 32] tp=S(1: 64) = matmul(%5, %6)  # fc`.
void graph_print(Text *text, const Graph *graph);

#endif
