// The time of a ring is linear in the latency and in the seconds for a byte. Both come from least squares of
// the relative errors, so that small sizes count as much as large ones, and a stall counts little.
#include "plan/links/links.h"

#include <sys/param.h>

enum { LATENCY, BYTE_SECONDS, FIGURES };

// What a machine file can hold.
static const double MOST_FIGURE[FIGURES] = {1, 1e-3};

// With each term divided by the measured time, a perfect fit makes them add up to 1.
typedef struct {
    double launch, factors[FIGURES];
} Equation;

typedef VEC(Equation) Equations;

// From the planner's own function, on machines with one figure each.
static Equation equation_of(const Machine *base, Mesh mesh, const CommTiming *timing) {
    const Link units[FIGURES] = {[LATENCY] = {1, INFINITY}, [BYTE_SECONDS] = {0, 1}};
    Equation equation = {.launch = base->launch_seconds / timing->seconds};
    for (int i = 0; i < FIGURES; i++) {
        Machine unit = {.inside_node = units[i], .between_nodes = units[i]};
        equation.factors[i] =
            machine_ring_seconds(&unit, mesh, timing->axis, STEP_INFO[timing->kind].ring_rounds,
                                 (double)timing->bytes) /
            timing->seconds;
    }
    return equation;
}

// The best value of one figure, given the other.
static double fit_one(const Equations *equations, const double *figures, int which) {
    double along = 0, square = 0;
    VEC_EACH (equation, equations) {
        double rest = 1 - equation->launch - equation->factors[!which] * figures[!which];
        along += equation->factors[which] * rest;
        square += equation->factors[which] * equation->factors[which];
    }
    return fmin(fmax(along / square, 0), MOST_FIGURE[which]);
}

// Taking turns keeps both in range, and needs no special case where the sizes cannot tell them apart.
static void fit_both(const Equations *equations, double *figures) {
    enum { TURNS = 1000 };
    for (int turn = 0; turn < TURNS; turn++)
        figures[turn % FIGURES] = fit_one(equations, figures, turn % FIGURES);
}

// A figure that makes up less than half of every time is mostly noise.
static void find_shown(const Equations *equations, const double *figures, bool *shown) {
    VEC_EACH (equation, equations) {
        double fixed = equation->launch + equation->factors[LATENCY] * figures[LATENCY];
        shown[equation->factors[BYTE_SECONDS] * figures[BYTE_SECONDS] > fixed ? BYTE_SECONDS : LATENCY] =
            true;
    }
}

static double three_digits(double value) {
    double scale = value > 0 ? pow(10, floor(log10(value)) - 2) : 1;
    return round(value / scale) * scale;
}

static double worst_misfit(const Equations *equations, Link link) {
    double worst = 1;
    VEC_EACH (equation, equations) {
        double ratio = equation->launch + equation->factors[LATENCY] * link.latency +
                       equation->factors[BYTE_SECONDS] / link.bandwidth;
        worst = fmax(worst, fmax(ratio, 1 / ratio));
    }
    return worst;
}

static LinkFit fit_link(const Equations *equations, Link *link) {
    double both[FIGURES] = {0}, base[FIGURES] = {link->latency, 1 / link->bandwidth};
    bool shown[FIGURES] = {false};
    fit_both(equations, both);
    find_shown(equations, both, shown);
    const double *other = shown[LATENCY] && shown[BYTE_SECONDS] ? both : base;
    double byte_seconds = fit_one(equations, other, BYTE_SECONDS);
    LinkFit fit = {shown[LATENCY], .has_bandwidth = shown[BYTE_SECONDS] && byte_seconds > 0};
    if (fit.has_latency)
        link->latency = three_digits(fit_one(equations, other, LATENCY));
    if (fit.has_bandwidth)
        link->bandwidth = three_digits(1 / byte_seconds);
    fit.misfit = worst_misfit(equations, *link);
    return fit;
}

static LinkKind link_of(Mesh mesh, MeshAxis axis, const int *nodes) {
    for (int rank = 0; rank < mesh_ranks(mesh); rank++)
        if (nodes[rank] != nodes[mesh_peer(mesh, axis, rank, 0)])
            return LINK_BETWEEN_NODES;
    return LINK_INSIDE_NODE;
}

static int most_on_a_node(Context *context, int ranks, const int *nodes) {
    int *counts = NEW_ARRAY(context, int, ranks), most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        counts[nodes[rank]]++;
        most = MAX(most, counts[nodes[rank]]);
    }
    return most;
}

MachineFit fit_links(Context *context, const Machine *base, const CommBench *bench, const int *nodes) {
    Mesh mesh = bench->trials.mesh;
    Equations equations[LINK_KINDS] = {0};
    VEC_EACH (timing, &bench->timings) {
        Equations *of_link = &equations[link_of(mesh, timing->axis, nodes)];
        VEC_PUSH(context, of_link, equation_of(base, mesh, timing));
    }
    MachineFit fit = {.machine = *base};
    Link *const links[LINK_KINDS] = {&fit.machine.inside_node, &fit.machine.between_nodes};
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++)
        if (equations[kind].count)
            fit.links[kind] = fit_link(&equations[kind], links[kind]);
    // Ranks on a single node show only that it holds at least so many.
    int ranks = mesh_ranks(mesh), most = most_on_a_node(context, ranks, nodes);
    fit.has_node_devices = most < ranks || most > base->node_devices;
    if (fit.has_node_devices)
        fit.machine.node_devices = most;
    return fit;
}
