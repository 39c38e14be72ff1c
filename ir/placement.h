// How a value lies across one axis of the mesh. It is part of the value's type.
#pragma once

#include "ir/model.h"

typedef enum {
    PLACEMENT_REPLICATED,
    PLACEMENT_SPLIT,
    PLACEMENT_PARTIAL_SUM,
    PLACEMENT_PARTIAL_MAX,
    PLACEMENT_FANNED_OUT, // equal on every rank, but its gradient is a partial sum
} PlacementKind;

// A stretch of an axis that is distributed to the ranks in whole units, such as heads.
typedef struct {
    Size units, unit;
    // If set, each rank in turn takes this many units while they last. Pieces then lie as equal blocks would.
    Size block;
} Part;

// A rank holds its piece of each part, one after another.
typedef VEC(Part) Cut;

typedef struct {
    PlacementKind kind;
    int axis; // when split
    Cut cut;  // when split
} Placement;

// A rank's piece of a part.
typedef struct {
    Size start;       // in the whole axis
    Size local_start; // in what the rank holds
    Size length;
} Piece;

Size part_length(Part part);
// Counts a part in blocks of `block` elements. False, with no change, if a rank would hold half a block.
bool part_divide(Part *part, Size block, int ranks);

Cut cut_single(Context *context, Size units, Size unit);
Cut cut_by_elements(Size length);
// A cut into equal blocks, for ZeRO. No op's rule takes such a cut.
Cut cut_in_blocks(Size length, int ranks);
Size cut_length(const Cut *cut);
// The rank's piece of each part.
Piece *cut_pieces(const Model *model, MeshAxis mesh_axis, const Cut *cut);
Size cut_local_length(const Model *model, MeshAxis mesh_axis, const Cut *cut);

Placement placement_split(int axis, Cut cut);
bool placement_is_partial(const Placement *placement);
// A bit for each axis of the mesh on which the placement is a split.
unsigned placements_split_axes(const Placement *placements);
bool placement_equal(const Placement *a, const Placement *b, int ranks);
Shape placement_local_shape(const Model *model, MeshAxis mesh_axis, const Placement *placement, Shape shape);
// Each axis of the mesh splits what the earlier ones leave. This undoes those from `first` on.
Shape placements_shape_before(const Placement placements[PLACEMENT_AXES], MeshAxis first, Shape shape);
Shape placements_whole_shape(const Placement placements[PLACEMENT_AXES], Shape shape);
// Such as "R" or "S(2: 12x64 12x64 12x64)".
const char *placement_text(Context *context, const Placement *placement);
