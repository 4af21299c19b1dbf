/* A stand-in for libcuda. Device memory is host memory, and a kernel computes y = factor * x over the launch's
   threads. On its clock, `now_ns`, a launch takes the host 2 microseconds and then the device 5, and a wait takes 3
   more. A flush takes the device 70, and adds 4 to the next kernel. The factor -700 is an illegal address. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

long seen[9], launches, chosen_gpu = -1; /* seen: grid, block, shared bytes, shared bytes allowed, code */
char kernel_name[256];
long now_ns, idle_at_ns, flushes, flushed_bytes, held, pushed, fault, active, is_cold;
#define HUGE (200 << 20) /* a probe's buffer, which is never touched */

int queue_work(long ns) {
    now_ns += 2000;
    idle_at_ns = (idle_at_ns > now_ns ? idle_at_ns : now_ns) + ns + 4000 * is_cold;
    is_cold = 0;
    return fault;
}

int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int status, const char **text) { *text = status == 700 ? "illegal address" : "invalid argument"; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { chosen_gpu = device; active = 1; *context = seen; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = active; return 0; }
int cuCtxSetCurrent(void *context) { return context != seen; }
int cuCtxPushCurrent_v2(void *context) { pushed++; return context != seen; }
int cuCtxPopCurrent_v2(void **context) { pushed--; *context = seen; return 0; }
int cuCtxSynchronize(void) { now_ns = (idle_at_ns > now_ns ? idle_at_ns : now_ns) + 3000; return fault; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 16ull << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 16 ? 100 : which == 75 ? 8 : which == 76 ? 0 : which == 38 ? 40 << 20 : which == 97 ? 163 << 10 : -1;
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
int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) { held++; return posix_memalign((void **)pointer, 256, bytes) ? 2 : 0; }
int cuMemFree_v2(uint64_t pointer) { held--; free((void *)pointer); return 0; }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t n) { memcpy((void *)to, from, n); return 0; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t n) { memcpy(to, (void *)from, n); return 0; }
int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t n) {
    if (n < HUGE) memcpy((void *)to, (void *)from, n);
    return queue_work(n / 1000);
}
int cuMemsetD8_v2(uint64_t to, unsigned char value, size_t n) {
    is_cold = 0;
    queue_work(70000);
    flushes++, flushed_bytes = n, is_cold = 1;
    return fault;
}

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    if (kernel != kernel_name || stream || extra || bx * by * bz > 1024) return 1;
    if (!strcmp(kernel_name, "multiply_add")) return queue_work(1000000);
    memcpy(seen, (long[]){gx, gy, gz, bx, by, bz, shared}, 7 * sizeof(long));
    const float *x = *(float **)parameters[0], factor = *(float *)parameters[1];
    float *y = *(float **)parameters[2];
    if ((uintptr_t)x % 256 || (uintptr_t)y % 256) return 1;
    if (factor == -700) fault = 700;
    for (unsigned i = 0; i < gx * gy * gz * bx * by * bz; i++) y[i] = factor * x[i];
    launches++;
    queue_work(5000);
    return 0;
}
