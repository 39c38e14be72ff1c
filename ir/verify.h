#ifndef SHARDC_IR_VERIFY_H
#define SHARDC_IR_VERIFY_H

#include "ir/graph.h"

// Throws, naming `pass`, if the graph breaks a rule of its level.
void graph_verify(const Graph *graph, const char *pass);

#endif
