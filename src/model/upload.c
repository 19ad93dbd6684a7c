/* The one thing that this library asks of the driver, which libqkiln has already opened and initialised. */
#include "base/library.h"
#include "model/weights.h"
#include "qkiln_experts.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static CUresult (*copy_to_device)(CUdeviceptr, const void *, size_t, CUstream);

static void find_copy(void) {
    enum { COPY_VERSION = 3020 };
    CUresult (*find)(const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *) = NULL;
    const char *path = getenv("QKILN_CUDA_LIB");
    void *library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL), *address = NULL;
    CUdriverProcAddressQueryResult found;
    if (library && qk_library_function(library, "cuGetProcAddress_v2", (void *)&find) &&
        find("cuMemcpyHtoDAsync", &address, COPY_VERSION, CU_GET_PROC_ADDRESS_DEFAULT, &found) == CUDA_SUCCESS)
        memcpy((void *)&copy_to_device, (void *)&address, sizeof address);
}

/* From pageable memory, the driver has taken the bytes by the time it returns. */
static qk_status upload(const qk_buffer *buffer, void *device, qk_stream stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_copy);
    if (!copy_to_device) return QK_MODEL_FAIL(QK_ERR_NO_DRIVER, "cannot open a driver for CUDA 12 or later");
    const CUresult result = copy_to_device((CUdeviceptr)device, buffer->data, buffer->bytes, stream);
    if (result == CUDA_SUCCESS) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_DRIVER, "copying %zu bytes to the device at %p failed with CUDA error %d",
                         buffer->bytes, device, (int)result);
}

/* `expert` is NULL for an op without experts. The bias goes last, once the op has accepted the expert's number. */
static qk_status pack(const qk_weights *weights, qk_op *op, const int64_t *expert, void *packed, void *bias,
                      void *scratch, qk_stream stream) {
    QK_MODEL_REQUIRE(weights);
    QK_MODEL_REQUIRE(op);
    QK_MODEL_REQUIRE(packed);
    QK_MODEL_REQUIRE(scratch);
    if ((uintptr_t)scratch % 16)
        return QK_MODEL_FAIL(QK_ERR_MISALIGNED, "scratch is %p, but must be 16-byte aligned", scratch);
    const void *tensors[QK_BIAS] = {0};
    for (qk_slot slot = 0; slot < QK_BIAS; slot++) {
        if (!weights->buffers[slot].data) continue;
        char *device = (char *)scratch + qk_weights_scratch_offset(weights, slot);
        QK_TRY(upload(&weights->buffers[slot], device, stream));
        tensors[slot] = device;
    }
    qk_source source = qk_source_for(weights->layout, NULL, NULL, NULL);
    qk_weights_fill_source(weights, tensors, &source);
    const qk_status status =
        expert ? qk_pack_expert(op, *expert, &source, packed, stream) : qk_pack(op, &source, packed, stream);
    if (status != QK_OK) return QK_MODEL_FAIL(status, "%s", qk_last_error());
    const qk_buffer *own = &weights->buffers[QK_BIAS];
    return bias && own->data ? upload(own, (char *)bias + (expert ? (size_t)*expert : 0) * own->bytes, stream) : QK_OK;
}

qk_status qk_weights_pack(const qk_weights *weights, qk_op *op, void *packed, void *bias, void *scratch,
                          qk_stream stream) {
    return pack(weights, op, NULL, packed, bias, scratch, stream);
}

qk_status qk_weights_pack_expert(const qk_weights *weights, qk_op *op, int64_t expert, void *packed, void *bias,
                                 void *scratch, qk_stream stream) {
    return pack(weights, op, &expert, packed, bias, scratch, stream);
}
