// Op lists, as `shardc ops` shows them.
#ifndef SHARDC_CODEGEN_LISTING_H
#define SHARDC_CODEGEN_LISTING_H

#include "ir/graph.h"
#include "program/executable.h"

// Inputs, parameters and constants are left out, but an optional input of positions shows as that op.
Listing list_graph(const Graph *graph);
Listing list_steps(Context *context, const Executable *executable);

#endif
