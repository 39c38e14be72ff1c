// The planner's candidates: an arrangement and styles, each with an estimate.
#pragma once

#include "plan/planner.h"
#include "plan/styles/styles.h"

// So few ops compile in a moment.
enum { FEW_OPS = 600 };

typedef struct Basis Basis;

typedef struct {
    Arrangement arrangement;
    const int *weight_axes; // as a plan has them
    double seconds;         // for a sample
    double bytes;
    bool is_measured;
    const char *advice; // once it is measured: how to save memory
    const Basis *basis; // of the estimate, if the planner chooses how many blocks are recomputed
} Candidate;

typedef VEC(Candidate) Candidates;

typedef struct {
    Context *context; // ends with the planning
    const PlanningProblem *problem;
    int64_t limit; // in bytes; 0 if there is none
    const Outline *outline;
    BlockShares blocks;
    Size chunked_classes;
    double byte_price; // in seconds for a sample; searches add it to the time
    double correction; // exact bytes over estimated bytes, as last seen
    // Only those of one tensor-parallel degree are kept, without and with sequence parallelism.
    Context *rough_context;
    int rough_degree;
    Plans rough_plans[2];
} Planner;

Planner *planner_create(Context *context, const PlanningProblem *problem);
// With the given flags, on that mesh.
Arrangement arrangement_on(const Planner *planner, Mesh mesh, bool is_free);
// The problem's workload, with the batch and the recipe that it has in the arrangement.
Workload workload_in(const Planner *planner, const Arrangement *arrangement);
// Such as "--tp 8 --dp 2 --zero 1".
const char *arrangement_flags(Context *context, const Arrangement *arrangement);
// More data-parallel ranks than this would get no sample.
int64_t useful_data_ranks(const Workload *workload);

// Adds the fastest and the leanest styles, in each variant that the arrangement leaves open.
void add_variants(Planner *planner, const Arrangement *arrangement, Candidates *candidates);
// Adds the styles that a search finds for exactly this arrangement.
void add_searched(Planner *planner, const Arrangement *arrangement, SearchDepth depth,
                  Candidates *candidates);

// Lets those that recompute by the planner's choice do so for as few blocks as are likely to fit.
void spare_blocks(const Planner *planner, const Candidates *candidates);

// These skip candidates that have been measured, and may give NULL. A limit of 0 is none.
Candidate *fastest_within(const Candidates *candidates, double limit);
Candidate *leanest(const Candidates *candidates);

// Compiles it with its styles, corrects later estimates, and returns the bytes of the fullest rank. If it
// fits, the program goes to `kept`, unless that is NULL.
int64_t candidate_measure(Planner *planner, Candidate *candidate, CompiledCandidate *kept);
// The same, and if the candidate recomputes by the planner's choice, this settles the fewest blocks that fit.
int64_t candidate_settle(Planner *planner, Candidate *candidate, CompiledCandidate *kept);

// For an error: which mesh would do, or that none would.
const char *smallest_mesh_text(Planner *planner);
