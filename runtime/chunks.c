// Cuts the tokens of a loop into chunks. All ranks take the count from the rank with the most tokens, since
// they must run their collectives equally often.
#include "runtime/formulas.h"

#include <sys/param.h>

// Each chunk has commands of its own.
enum { MOST_CHUNKS = 4096 };

int chunk_count(const Evaluation *evaluation, int loop) {
    int64_t count =
        loop ? evaluation->most_tokens[loop - 1] / MAX(evaluation->chunk_tokens, CHUNK_ALIGNMENT) : 1;
    return (int)MAX(MIN(count, MOST_CHUNKS), 1);
}

Range chunk_range(const Evaluation *whole, int loop, int index) {
    int64_t tokens = MAX(whole->values[whole->executable->loops.items[loop - 1].tokens], 0);
    int count = chunk_count(whole, loop);
    Range units = distribute(tokens / CHUNK_ALIGNMENT, count, index);
    int64_t rest = index == count - 1 ? tokens % CHUNK_ALIGNMENT : 0;
    return (Range){units.start * CHUNK_ALIGNMENT, units.length * CHUNK_ALIGNMENT + rest};
}

// The first stands alone, since it has no totals to read.
int equal_chunks(const Evaluation *whole, int loop, int index) {
    int end = index + 1;
    while (index > 0 && end < chunk_count(whole, loop) &&
           chunk_range(whole, loop, end).length == chunk_range(whole, loop, index).length)
        end++;
    return end - index;
}

// A size that the user has set stays.
int64_t smaller_chunk_tokens(const Evaluation *evaluation) {
    const Executable *executable = evaluation->executable;
    Evaluation smaller = *evaluation;
    while (!executable->strategy.loss_chunk && (smaller.chunk_tokens /= 2) >= FEWEST_CHUNK_TOKENS)
        for (int loop = 1; loop <= executable->loops.count; loop++)
            if (chunk_count(&smaller, loop) > chunk_count(evaluation, loop))
                return smaller.chunk_tokens;
    return 0;
}

void visit_steps(Context *context, const Evaluation *evaluation, const Segment *segment, StepVisitor *visit,
                 void *argument) {
    const Executable *executable = evaluation->executable;
    EACH_STRETCH (stretch, executable, segment) {
        for (int index = 0; index < chunk_count(evaluation, stretch.loop); index++) {
            Context *work = context_child(context);
            Evaluation chunk = evaluate_chunk(work, evaluation, stretch.loop, index);
            for (int i = stretch.first_step; i < stretch.end_step; i++) {
                const int64_t *sizes = step_sizes(work, &chunk, &executable->steps.items[i]);
                if (sizes)
                    visit(&chunk, &executable->steps.items[i], sizes, argument);
            }
            context_destroy(work);
        }
    }
}
