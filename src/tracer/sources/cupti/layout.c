/*
 * Where CUPTI's records keep their fields. From 11.8 on, records have only grown at their end, so
 * the offsets of one header serve all: a field past the loaded library's record size is left out.
 */
#include "base/reachable.h"
#include "tracer/sources/cupti/api.h"
#include "writer/slot.h"

#include <string.h>

#define PROBE_BYTES 4096
#define FIRST_VERSION_WITH_OVERHEAD_DATA 22 /* 12.4 */

/* clang-format off */
#define AT(field, member) {FIELD(field), sizeof(((RECORD *)0)->member), offsetof(RECORD, member)}
#define TIMES AT(start_ns, start), AT(end_ns, end), AT(correlation, correlationId)
#define PLACE AT(device, deviceId), AT(context, contextId), AT(stream, streamId)
#define LATER(record, field, member) \
    {FIELD(field), sizeof(((struct record *)0)->member), offsetof(struct record, member)}
#define COPY TIMES, PLACE, AT(memcpy.graph, graphId), AT(memcpy.graph_node, graphNodeId), \
    AT(memcpy.bytes, bytes), AT(memcpy.copy_kind, copyKind), AT(memcpy.source_kind, srcKind), \
    AT(memcpy.destination_kind, dstKind)
#define CALL TIMES, AT(thread, threadId), AT(call.id, cbid), AT(call.result, returnValue)

static const struct activity_layout layouts[] = {
#define RECORD CUpti_ActivityKernel9
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .kind = CUFLIGHT_KERNEL, .fields = {
        TIMES, PLACE, AT(name_ref, name), AT(kernel.graph, graphId),
        AT(kernel.graph_node, graphNodeId), AT(kernel.grid_id, gridId),
        AT(kernel.grid_x, gridX), AT(kernel.grid_y, gridY), AT(kernel.grid_z, gridZ),
        AT(kernel.block_x, blockX), AT(kernel.block_y, blockY), AT(kernel.block_z, blockZ),
        AT(kernel.cluster_x, clusterX), AT(kernel.cluster_y, clusterY),
        AT(kernel.cluster_z, clusterZ), AT(kernel.registers, registersPerThread),
        AT(kernel.static_shared_bytes, staticSharedMemory),
        AT(kernel.dynamic_shared_bytes, dynamicSharedMemory),
        AT(kernel.executed_shared_bytes, sharedMemoryExecuted),
        AT(kernel.local_bytes_per_thread, localMemoryPerThread),
        AT(kernel.local_bytes_total, localMemoryTotal_v2), AT(kernel.launch_type, launchType),
        AT(kernel.cache_config, cacheConfig.both),
        AT(kernel.shared_limit_config, shmemLimitConfig)}},
#undef RECORD
#define RECORD CUpti_ActivityMemcpy5
    {CUPTI_ACTIVITY_KIND_MEMCPY, .kind = CUFLIGHT_MEMCPY, .fields = {COPY}},
#undef RECORD
#define RECORD CUpti_ActivityMemcpyPtoP4
    {CUPTI_ACTIVITY_KIND_MEMCPY2, .kind = CUFLIGHT_MEMCPY, .fields = {
        COPY, AT(memcpy.source_device, srcDeviceId), AT(memcpy.source_context, srcContextId),
        AT(memcpy.destination_device, dstDeviceId), AT(memcpy.destination_context, dstContextId)}},
#undef RECORD
#define RECORD CUpti_ActivityMemset4
    {CUPTI_ACTIVITY_KIND_MEMSET, .kind = CUFLIGHT_MEMSET, .fields = {
        TIMES, PLACE, AT(memset.graph, graphId), AT(memset.graph_node, graphNodeId),
        AT(memset.bytes, bytes), AT(memset.value, value), AT(memset.memory_kind, memoryKind)}},
#undef RECORD
#define RECORD CUpti_ActivityGraphTrace
    {CUPTI_ACTIVITY_KIND_GRAPH_TRACE, .kind = CUFLIGHT_GRAPH, .fields = {
        TIMES, PLACE, AT(graph_run.graph, graphId),
        LATER(graph_trace_record, graph_run.end_device, endDeviceId),
        LATER(graph_trace_record, graph_run.end_context, endContextId)}},
#undef RECORD
#define RECORD CUpti_ActivityAPI
    {CUPTI_ACTIVITY_KIND_RUNTIME, .kind = CUFLIGHT_RUNTIME, .fields = {CALL}},
    {CUPTI_ACTIVITY_KIND_DRIVER, .kind = CUFLIGHT_DRIVER, .fields = {CALL}},
#undef RECORD
#define RECORD CUpti_ActivitySynchronization
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, .kind = CUFLIGHT_SYNC, .fields = {
        TIMES, AT(context, contextId), AT(stream, streamId), AT(sync.type, type),
        AT(sync.event, cudaEventId)}},
#undef RECORD
#define RECORD CUpti_ActivityOverhead
    {CUPTI_ACTIVITY_KIND_OVERHEAD, .kind = CUFLIGHT_OVERHEAD, .fields = {
        AT(start_ns, start), AT(end_ns, end), LATER(overhead_record, correlation, correlationId),
        AT(thread, objectId.pt.threadId), AT(device, objectId.dcs.deviceId),
        AT(context, objectId.dcs.contextId), AT(stream, objectId.dcs.streamId),
        AT(overhead.type, overheadKind), AT(overhead.object_kind, objectKind)}},
#undef RECORD
#define RECORD CUpti_ActivityMemory3
    {CUPTI_ACTIVITY_KIND_MEMORY2, .kind = CUFLIGHT_MEMORY, .fields = {
        AT(start_ns, timestamp), AT(end_ns, timestamp), AT(correlation, correlationId), PLACE,
        AT(memory.operation, memoryOperationType), AT(memory.memory_kind, memoryKind),
        AT(memory.address, address), AT(memory.bytes, bytes)}},
#undef RECORD
#define RECORD CUpti_ActivityDevice4
    {CUPTI_ACTIVITY_KIND_DEVICE, .kind = CUFLIGHT_DEVICE, .fields = {
        AT(name_ref, name), AT(device, id),
        {FIELD(device_info.uuid_low), 8, offsetof(RECORD, uuid)},
        {FIELD(device_info.uuid_high), 8, offsetof(RECORD, uuid) + 8},
        AT(device_info.compute_major, computeCapabilityMajor),
        AT(device_info.compute_minor, computeCapabilityMinor),
        AT(device_info.memory_bytes, globalMemorySize),
        AT(device_info.bandwidth_kb_per_s, globalMemoryBandwidth),
        AT(device_info.constant_bytes, constantMemorySize), AT(device_info.l2_bytes, l2CacheSize),
        AT(device_info.clock_khz, coreClockRate), AT(device_info.copy_engines, numMemcpyEngines),
        AT(device_info.multiprocessors, numMultiprocessors),
        AT(device_info.warp_size, numThreadsPerWarp), AT(device_info.max_ipc, maxIPC),
        AT(device_info.max_warps_per_sm, maxWarpsPerMultiprocessor),
        AT(device_info.max_blocks_per_sm, maxBlocksPerMultiprocessor),
        AT(device_info.shared_bytes_per_sm, maxSharedMemoryPerMultiprocessor),
        AT(device_info.registers_per_sm, maxRegistersPerMultiprocessor),
        AT(device_info.registers_per_block, maxRegistersPerBlock),
        AT(device_info.shared_bytes_per_block, maxSharedMemoryPerBlock),
        AT(device_info.threads_per_block, maxThreadsPerBlock),
        {RAW_DEVICE_FLAGS, 2, offsetof(RECORD, isCudaVisible)},
        {RAW_DEVICE_MIG_UUID, 8, offsetof(RECORD, migUuid)},
        {RAW_DEVICE_MIG_UUID + 1, 8, offsetof(RECORD, migUuid) + 8}}},
    /* RAW_DEVICE_FLAGS takes in isMigEnabled, the byte after isCudaVisible. */
#undef RECORD
#define RECORD CUpti_ActivityContext
    {CUPTI_ACTIVITY_KIND_CONTEXT, .kind = CUFLIGHT_CONTEXT, .fields = {
        AT(device, deviceId), AT(context, contextId), AT(context_info.null_stream, nullStreamId)}},
#undef RECORD
#define RECORD CUpti_ActivityStream
    {CUPTI_ACTIVITY_KIND_STREAM, .kind = CUFLIGHT_STREAM, .fields = {
        AT(context, contextId), AT(stream, streamId), AT(stream_info.priority, priority),
        AT(stream_info.type, flag)}},
#undef RECORD
};
/* clang-format on */

/* The version number does not settle the size, but the library's own iterator shows it: in a
 * buffer where every word starts such a record, the second is one record after the first. */
static size_t probe_record_bytes(uint32_t raw_kind)
{
    uint64_t words[PROBE_BYTES / 8];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = raw_kind;
    uint8_t *buffer = (uint8_t *)words;
    CUpti_Activity *record = NULL;
    for (int i = 0; i < 2; i++)
        if (cupti.ActivityGetNextRecord(buffer, sizeof words, &record) != CUPTI_SUCCESS)
            return 0;
    size_t bytes = (size_t)((uint8_t *)record - buffer);
    return bytes < sizeof words && bytes % 8 == 0 ? bytes : 0;
}

static struct activity_layout layout_of(uint32_t raw_kind)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i].raw_kind == raw_kind)
            return layouts[i];
    return (struct activity_layout){raw_kind};
}

enum cuflight_kind cupti_record_kind(uint32_t raw_kind)
{
    return layout_of(raw_kind).kind;
}

size_t cupti_record_bytes(struct ring *ring, uint32_t raw_kind)
{
    static _Atomic uint16_t known_bytes[RAW_KIND_LIMIT];
    if (raw_kind == 0 || raw_kind >= RAW_KIND_LIMIT)
        return 0;
    if (likely(known_bytes[raw_kind]))
        return known_bytes[raw_kind];

    struct activity_layout layout = layout_of(raw_kind);
    while (layout.field_count < COUNT_OF(layout.fields) &&
           layout.fields[layout.field_count].width_bytes)
        layout.field_count++;
    if ((layout.size_bytes = (uint16_t)probe_record_bytes(raw_kind)))
        slots_add_layout(ring, &layout);
    known_bytes[raw_kind] = layout.size_bytes;
    return layout.size_bytes;
}

void cupti_release_record(const uint8_t *record, size_t size_bytes)
{
    /* A device's name is the client's from 13.0, and before that CUPTI's. Holding on to it is right
     * for both. Each period of detail announces the devices again, but those have a limit. */
    if (((const CUpti_Activity *)record)->kind == CUPTI_ACTIVITY_KIND_DEVICE)
        keep_reachable(((const CUpti_ActivityDevice4 *)record)->name);
    const struct overhead_record *overhead = (const struct overhead_record *)record;
    if (((const CUpti_Activity *)record)->kind == CUPTI_ACTIVITY_KIND_OVERHEAD &&
        cupti.version >= FIRST_VERSION_WITH_OVERHEAD_DATA && size_bytes >= sizeof *overhead)
        free(overhead->overheadData);
}
