/* Build: cc -O2 -shared -fPIC example.c -o example.so */
#include <stdint.h>

void scale_add(int64_t N, float alpha, const float *x, float *y) {
    for (int64_t i = 0; i < N; i++) y[i] += alpha * x[i];
}

double column_major_trace(const double *A) {
    double sum = 0;
    for (int i = 0; i < 64; i++) sum += A[i + i * 72]; /* columns are padded to 72 */
    return sum;
}
