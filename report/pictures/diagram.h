// The boxes and arrows of a forward graph. Weights and constants are rows in the box of their user.
#ifndef SHARDC_REPORT_PICTURES_DIAGRAM_H
#define SHARDC_REPORT_PICTURES_DIAGRAM_H

#include "report/pictures/flow.h"

typedef struct {
    int source; // a box
    const Value *value;
    int span;    // how many rows of boxes lower it ends
    bool is_far; // it is named in its box, and not drawn
} Arrow;

typedef struct {
    const Op *parameter;
    const Value *stored;       // placed as a rank holds it
    TensorTransfers transfers; // empty at all but its first user
} WeightRow;

typedef struct {
    const Op *op;       // NULL for an output
    const char *output; // its name
    Values results;     // those of a bias, if the box takes that in
    VEC(Arrow) arrows;  // that lead to it
    VEC(WeightRow) weights;
    Ops constants;
    int drawn_as;      // itself, or its counterpart in the first copy of a fold
    const char *block; // the path that its names are shown from, such as "h.0"; or ""
} Box;

// `copies` stretches of `length` boxes, of which the first is drawn.
typedef struct {
    int first, length, copies;
    const char *first_block, *last_block; // paths; NULL if all copies are calls of the same layers
} Fold;

typedef struct {
    const Flow *flow;
    VEC(Box) boxes;
    VEC(Fold) folds; // by their first boxes, and outer ones first
} Diagram;

Diagram diagram_create(const Flow *flow);
// Folds stretches of boxes that are equal in all but the indices of their layers.
void diagram_fold(Diagram *diagram);

typedef struct {
    const char *name, *meaning, *fill, *line;
} PlacementLook;

enum { PLACEMENT_LOOKS = 4 };
extern const PlacementLook PLACEMENT_LEGEND[PLACEMENT_LOOKS];

// `caption` may be NULL; otherwise it comes with a legend.
const char *diagram_dot(const Diagram *diagram, const char *caption);

#endif
