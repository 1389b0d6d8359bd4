"""The sizes at which the operators change their method. Keep them in step with ops/nms."""

CUDA_TILE = 32
CUDA_SORT_RUN = 256
CUDA_CHUNK = 1024
# Keys over all images at which the merge sort merges another number of runs at once.
CUDA_MERGE_CHANGES = (32_768, 262_144)
# The all-pairs kernel serves up to this many boxes, and the BVH more.
CUDA_ALL_PAIRS_LIMIT = 12_288
CUDA_LABELLED_ALL_PAIRS_LIMIT = 8192
# It tests this many higher-scored boxes in a step, and polls those of two steps.
CUDA_ALL_PAIRS_STEP = 1024
CUDA_ALL_PAIRS_WINDOW = 2 * CUDA_ALL_PAIRS_STEP
CUDA_BVH_LEVELS = (1024, 32_768)
CUDA_TOP_LEVEL = 2**20
CUDA_OWN_SORT_LIMIT = 98_304
CUDA_NEIGHBOURS = 31
# A warp's second search gives up after the leaves that hold so many boxes.
CUDA_SECOND_SEARCH_LIMIT = 64 * CUDA_TILE
# So many deferred boxes go to greedy NMS, and more to another pass.
CUDA_GREEDY_LIMIT = 8192
# Soft-NMS has larger tiles for a group of more boxes than this.
CUDA_SOFT_GROUP = 512 * CUDA_TILE
# It takes a whole label as one group if a box is near more boxes than this.
CUDA_SOFT_CROWD = 128 * CUDA_TILE

CPU_BVH_LEVELS = (16, 256, 4096, 65_536)
CPU_NEIGHBOURS = 15
CPU_RADIX_SORT = 64
CPU_LABEL_GROUPS = 128
# So many kept boxes move from a list to a grid, if twice as many are still to come.
CPU_LIST_LIMIT = 192

# Enough to crowd the cells of the CPU's grid, and to pass the all-pairs limit.
BVH_SIZE = {"cpu": 12_001, "cuda": CUDA_ALL_PAIRS_LIMIT + 1001}

# Below this threshold the prefilter passes any overlap.
LEAST_PREFILTERED_THRESHOLD = 2**-8
# Larger angles are first reduced by a rounded full turn.
LARGEST_EXACT_ANGLE = 2**20
LABEL_HASH_FACTOR = 0x9E3779B97F4A7C15


def labels_with_equal_hashes():
    """The prefilter compares the top bits of (label ^ label >> 32) * LABEL_HASH_FACTOR."""
    folded = [k * pow(LABEL_HASH_FACTOR, -1, 2**64) % 2**64 for k in range(4)]
    return [((bits ^ bits >> 32) + 2**63) % 2**64 - 2**63 for bits in folded]


def on_both_sides(*limits):
    return sorted({size for limit in limits for size in (limit, limit + 1)})


SIZES = on_both_sides(
    1,
    CUDA_TILE,
    CUDA_SORT_RUN,
    CUDA_CHUNK,
    2 * CUDA_CHUNK,
    CUDA_ALL_PAIRS_LIMIT,
    CUDA_LABELLED_ALL_PAIRS_LIMIT,
    CUDA_OWN_SORT_LIMIT,
    *CUDA_BVH_LEVELS,
    *CPU_BVH_LEVELS,
    CPU_RADIX_SORT - 1,
    CPU_LABEL_GROUPS - 1,
)
# Counts of suppressors that just fit, and just overflow, one list or two.
NEIGHBOUR_COUNTS = sorted(
    {
        lists * length + extra
        for length in (CPU_NEIGHBOURS, CUDA_NEIGHBOURS)
        for lists in (1, 2)
        for extra in (-1, 0, 1)
    }
)
