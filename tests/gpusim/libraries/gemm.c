#include "tests/gpusim/libraries/gemm.h"

#include "tests/gpusim/driver/sim.h"

#include <stdlib.h>

enum { PANEL_ROWS = 32 };

static float *element(const Matrix *matrix, int64_t batch, int64_t row, int64_t column) {
    return matrix->data + batch * matrix->batch_step + row * matrix->row_step + column * matrix->column_step;
}

static void multiply_panel(const Gemm *gemm, int64_t batch, int64_t first_row, float (*panel)[PANEL_ROWS]) {
    int64_t rows = gemm->m - first_row < PANEL_ROWS ? gemm->m - first_row : PANEL_ROWS;
    for (int64_t i = 0; i < gemm->k; i++)
        for (int row = 0; row < rows; row++)
            panel[i][row] = *element(&gemm->a, batch, first_row + row, i);
    for (int64_t column = 0; column < gemm->n; column++) {
        float sums[PANEL_ROWS] = {0};
        for (int64_t i = 0; i < gemm->k; i++) {
            float factor = *element(&gemm->b, batch, i, column);
#pragma GCC unroll 8
            for (int row = 0; row < PANEL_ROWS; row++)
                sums[row] += panel[i][row] * factor;
        }
        for (int64_t row = first_row; row < first_row + rows; row++) {
            float result = gemm->alpha * sums[row - first_row];
            if (gemm->c.data)
                result += gemm->beta * *element(&gemm->c, batch, row, column);
            if (gemm->bias.data)
                result += *element(&gemm->bias, batch, row, column);
            *element(&gemm->d, batch, row, column) = result;
        }
    }
}

void run_gemm(const Gemm *gemm) {
    float(*panel)[PANEL_ROWS] = sim_resize(NULL, gemm->k * sizeof *panel);
    for (int64_t batch = 0; batch < gemm->batch; batch++)
        for (int64_t row = 0; row < gemm->m; row += PANEL_ROWS)
            multiply_panel(gemm, batch, row, panel);
    free(panel);
}
