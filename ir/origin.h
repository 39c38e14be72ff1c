// Where a step comes from, so that a picture can say why it is there.
#ifndef SHARDC_IR_ORIGIN_H
#define SHARDC_IR_ORIGIN_H

#include <stdbool.h>

// Equal ops of different phases are not merged: computing a value again is how its memory is saved.
typedef enum { PHASE_FORWARD, PHASE_RECOMPUTED, PHASE_BACKWARD } Phase;

enum { NO_ORIGIN = 0 };

typedef struct {
    int op; // its place, from 1, in the graph of forward_graph; or NO_ORIGIN
    Phase phase;
    bool equalizes; // it is the gather that makes replicas of that op's sum equal
} Origin;

#endif
