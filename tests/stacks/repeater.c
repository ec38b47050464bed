/* Repeats a call for Python, whose own time for each would hide what is being measured. */
#include "base/base.h"

#include <cuda.h>

__attribute__((visibility("default"))) void repeat(long count, CUfunction kernel);

/* Without a kernel it waits. */
void repeat(long count, CUfunction kernel)
{
    while (count-- > 0) {
        if (kernel)
            cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        else
            cuCtxSynchronize();
    }
}
