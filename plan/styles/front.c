// Pareto fronts of time and memory.
#include "plan/styles/search.h"

#include <math.h>

Cost cost_add(Cost a, Cost b) {
    return (Cost){a.seconds + b.seconds, a.bytes + b.bytes, fmax(a.transient_bytes, b.transient_bytes)};
}

// Whatever follows, since a later transient either exceeds both or leaves the order of the peaks alone.
static bool is_as_lean(Cost a, Cost b) {
    return a.bytes <= b.bytes && cost_peak(a) <= cost_peak(b);
}

// How many ways take at most so long.
static int count_as_fast(const Front *front, double seconds) {
    int low = 0, high = front->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (front->items[middle].cost.seconds <= seconds)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void front_offer(Context *context, Front *front, Way way) {
    int place = count_as_fast(front, way.cost.seconds);
    for (int i = place - 1; i >= 0; i--)
        if (is_as_lean(front->items[i].cost, way.cost))
            return;
    while (place > 0 && front->items[place - 1].cost.seconds == way.cost.seconds)
        place--;
    int kept = place;
    for (int i = place; i < front->count; i++)
        if (!is_as_lean(way.cost, front->items[i].cost))
            front->items[kept++] = front->items[i];
    front->count = kept;
    VEC_PUSH(context, front, way);
    memmove(&front->items[place + 1], &front->items[place], (size_t)(kept - place) * sizeof way);
    front->items[place] = way;
}

const Way *front_leanest(const Front *front) {
    const Way *leanest = front->items;
    VEC_EACH (way, front)
        leanest = cost_peak(way->cost) < cost_peak(leanest->cost) ? way : leanest;
    return leanest;
}

void front_thin(Front *front, int most) {
    if (front->count <= most)
        return;
    int leanest = (int)(front_leanest(front) - front->items), kept = 1;
    double largest = cost_peak(front->items[0].cost), least = cost_peak(front->items[leanest].cost);
    double gap = (largest - least) / (most - 1), last = largest;
    for (int i = 1; i <= leanest; i++) {
        double peak = cost_peak(front->items[i].cost);
        if (i == leanest || (peak <= last - gap && kept < most - 1)) {
            front->items[kept++] = front->items[i];
            last = peak;
        }
    }
    front->count = kept;
}
