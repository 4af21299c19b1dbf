/* A stand-in for libcuda. Device memory is host memory, its one kernel computes y = factor * x over the
   launch's threads, and each launch advances the events' clock by 5 microseconds. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

long seen[9], launches, chosen_gpu = -1; /* seen: grid, block, shared bytes, shared bytes allowed, code */
char kernel_name[256];
static double clock_ms;

int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int status, const char **text) { *text = "invalid argument"; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { chosen_gpu = device; *context = seen; return 0; }
int cuCtxSetCurrent(void *context) { return context != seen; }
int cuCtxSynchronize(void) { return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 16ull << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? 8 : which == 76 ? 0 : which == 38 ? 40 << 20 : which == 97 ? 163 << 10 : -1;
    return *value < 0;
}
int cuModuleLoadData(void **module, const char *code) { seen[8] = code[0]; *module = seen; return 0; }
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    strncpy(kernel_name, name, sizeof kernel_name - 1);
    *kernel = kernel_name;
    return module != seen;
}
int cuFuncSetAttribute(void *kernel, int which, int value) { seen[7] = value; return which != 8; }
int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) { return posix_memalign((void **)pointer, 256, bytes) ? 2 : 0; }
int cuMemFree_v2(uint64_t pointer) { free((void *)pointer); return 0; }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t n) { memcpy((void *)to, from, n); return 0; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t n) { memcpy(to, (void *)from, n); return 0; }
int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t n) { memcpy((void *)to, (void *)from, n); return 0; }
int cuEventCreate(double **event, unsigned flags) { *event = malloc(sizeof **event); return 0; }
int cuEventRecord(double *event, void *stream) { *event = clock_ms; return 0; }
int cuEventSynchronize(double *event) { return 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { *ms = *end - *start; return 0; }

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    if (kernel != kernel_name || stream || extra || bx * by * bz > 1024) return 1;
    memcpy(seen, (long[]){gx, gy, gz, bx, by, bz, shared}, 7 * sizeof(long));
    const float *x = *(float **)parameters[0], factor = *(float *)parameters[1];
    float *y = *(float **)parameters[2];
    if ((uintptr_t)x % 256 || (uintptr_t)y % 256) return 1;
    for (unsigned i = 0; i < gx * gy * gz * bx * by * bz; i++) y[i] = factor * x[i];
    launches++;
    clock_ms += 0.005;
    return 0;
}
