// A machine whose links make the planner's formula give the times that were measured.
#ifndef SHARDC_PLAN_LINKS_FIT_H
#define SHARDC_PLAN_LINKS_FIT_H

#include "plan/links/bench.h"
#include "plan/machine.h"

typedef enum { LINK_INSIDE_NODE, LINK_BETWEEN_NODES, LINK_KINDS } LinkKind;

typedef struct {
    bool has_latency, has_bandwidth; // otherwise that figure is still the base machine's
    double misfit; // the factor by which the formula is off at the worst size; 0 if no group has this link
} LinkFit;

typedef struct {
    Machine machine;
    bool has_node_devices;
    LinkFit links[LINK_KINDS];
} MachineFit;

// `nodes` has, for each rank, the lowest rank on its node.
MachineFit fit_links(Context *context, const Machine *base, const CommBench *bench, const int *nodes);

#endif
