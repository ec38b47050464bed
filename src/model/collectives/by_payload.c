/* Gives each kernel the identity of the NCCL call that launched it. */
#include "base/bisect.h"
#include "model/collectives/matched_collectives.h"

static int compare_launches(const void *a, const void *b)
{
    return compare_u64(((const struct nccl_launch *)a)->correlation,
                       ((const struct nccl_launch *)b)->correlation);
}

static size_t first_launch(const struct participant *participant, uint32_t correlation)
{
    return bisect(i, 0, participant->launches.count,
                  participant->launches.items[i].correlation < correlation);
}

static bool add_matched_kernels(struct matched_collectives *matched,
                                const struct participant *participant,
                                const struct communication_kernel *kernel)
{
    for (size_t i = first_launch(participant, kernel->correlation); i < participant->launches.count;
         i++) {
        const struct nccl_launch *launch = &participant->launches.items[i];
        if (launch->correlation != kernel->correlation)
            break;
        struct collective_kernel matched_kernel = {launch->key, kernel->start_ns, kernel->end_ns,
                                                   (uint32_t)participant->process->index,
                                                   launch->role};
        if (launch->role != CUFLIGHT_ROOTED &&
            !array_push(&matched->matched_kernels, matched_kernel))
            return false;
    }
    return true;
}

bool match_by_payload(struct matched_collectives *matched, struct gathering *gathering)
{
    for (size_t i = 0; i < gathering->count; i++) {
        struct participant *participant = &gathering->participants[i];
        array_sort(&participant->launches, compare_launches);
        for (size_t j = 0; j < participant->kernels.count; j++) {
            const struct communication_kernel *kernel = &participant->kernels.items[j];
            if (!kernel->in_graph && !add_matched_kernels(matched, participant, kernel))
                return false;
        }
    }
    return true;
}
