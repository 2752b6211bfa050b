/* The loops, written once for both widths of score. native.c includes this file twice, with Score
 * a float type, Key the unsigned type of its size, and NAME giving each function its suffix.
 * plain.py says what each must do. None of them touches Python.
 */

#define KEY_BITS (8 * (int)sizeof(Key))
#define SIGN ((Key)1 << (KEY_BITS - 1))

static int NAME(split)(const uint8_t *positive, const Key *values, Size rows, Key *ones,
                       Size one_count, Key *zeros, Size zero_count)
{
    Key *ends[2] = {zeros + zero_count, ones + one_count};
    for (Size row = 0; row < rows; row++) {
        /* Labels are unpredictable, so nothing here branches on one. */
        Size is_one = positive[row] != 0;
        Key *place = is_one ? ones : zeros;
        if (place == ends[is_one])
            return MISMATCH;
        *place = values[row];
        ones += is_one;
        zeros += 1 - is_one;
    }
    return DONE;
}

/* Keys, and the weights that move with them if there are any. */
typedef struct {
    Key *keys;
    double *weights;
} NAME(Rows);
#define Rows NAME(Rows)

static Rows NAME(from)(Rows rows, Size start)
{
    return (Rows){rows.keys + start, rows.weights ? rows.weights + start : NULL};
}

/* Deal rows out in order of one digit. Afterwards `ends` says where each digit's rows end. */
static void NAME(deal)(Rows from, Rows to, Size count, Key least, int shift, int bits, Size *ends)
{
    Key mask = ((Key)1 << bits) - 1;
    memset(ends, 0, sizeof(Size) << bits);
    for (Size row = 0; row < count; row++)
        ends[(from.keys[row] - least) >> shift & mask]++;
    for (Size digit = 0, start = 0; digit <= (Size)mask; digit++) {
        Size size = ends[digit];
        ends[digit] = start;
        start += size;
    }
    for (Size row = 0; row < count; row++) {
        Key key = from.keys[row];
        Size place = ends[(key - least) >> shift & mask]++;
        to.keys[place] = key;
        if (from.weights)
            to.weights[place] = from.weights[row];
    }
}

static void NAME(insertion_sort)(Rows from, Rows to, Size count)
{
    for (Size row = 0; row < count; row++) {
        Key key = from.keys[row];
        double weight = from.weights ? from.weights[row] : 0;
        Size place = row;
        for (; place && to.keys[place - 1] > key; place--) {
            to.keys[place] = to.keys[place - 1];
            if (to.weights)
                to.weights[place] = to.weights[place - 1];
        }
        to.keys[place] = key;
        if (to.weights)
            to.weights[place] = weight;
    }
}

/* A stable radix sort, from the top digit down until the rows fit in the cache. Digits are taken
 * from the range that the keys really span. `ends` has room for every level that follows.
 */
static void NAME(radix_sort)(Rows rows, Rows spare, Size count, Size *ends)
{
    Key least = rows.keys[0], most = least;
    for (Size row = 0; row < count; row++) {
        least = rows.keys[row] < least ? rows.keys[row] : least;
        most = rows.keys[row] > most ? rows.keys[row] : most;
    }
    int span = bit_length(most - least), bits = MIN(bit_length((uint64_t)count), DIGIT_BITS);
    if (!span)
        return;
    if (span <= 2 * bits && count <= ROWS_IN_CACHE) {
        NAME(deal)(rows, spare, count, least, 0, span / 2, ends);
        NAME(deal)(spare, rows, count, least, span / 2, span - span / 2, ends);
        return;
    }
    bits = MIN(span, count > ROWS_IN_CACHE ? FAR_DIGIT_BITS : bits);
    NAME(deal)(rows, spare, count, least, span - bits, bits, ends);
    for (Size digit = 0, start = 0; digit < (Size)1 << bits; start = ends[digit++])
        if (ends[digit] - start > FEW_ROWS)
            NAME(radix_sort)(NAME(from)(spare, start), NAME(from)(rows, start),
                             ends[digit] - start, ends + ((Size)1 << bits));
    NAME(insertion_sort)(spare, rows, count); /* No row is more than FEW_ROWS out of place. */
}

static int NAME(sort)(Key *scores, double *weights, Size count)
{
    /* A level takes at least five bits off the span, as it has over FEW_ROWS rows. */
    Size *ends = malloc((KEY_BITS / 5 + 1) * sizeof(Size) << DIGIT_BITS);
    Rows rows = {scores, weights}, spare = {malloc(count * sizeof(Key) + 1), NULL};
    spare.weights = weights ? malloc(count * sizeof(double) + 1) : NULL;
    int status = ends && spare.keys && (spare.weights || !weights) ? DONE : NO_MEMORY;
    if (status == DONE) {
        for (Size row = 0; row < count; row++) { /* To keys that sort as the floats do. */
            Key bits = scores[row] == SIGN ? 0 : scores[row];
            scores[row] = bits ^ ((0 - (bits >> (KEY_BITS - 1))) | SIGN);
        }
        if (count > FEW_ROWS)
            NAME(radix_sort)(rows, spare, count, ends);
        else
            NAME(insertion_sort)(rows, rows, count);
        for (Size row = 0; row < count; row++)
            scores[row] ^= ((scores[row] >> (KEY_BITS - 1)) - 1) | SIGN;
    }
    free(ends);
    free(spare.keys);
    free(spare.weights);
    return status;
}

static void NAME(merge)(const Score *a, Size a_count, const Score *b, Size b_count, Score *out)
{
    /* From both ends at once, as each step has to wait for the one before it. */
    Size i = 0, j = 0, last_i = a_count - 1, last_j = b_count - 1;
    while (i < last_i && j < last_j) {
        Size from_b = b[j] < a[i], last_from_a = b[last_j] < a[last_i];
        out[i + j] = b[j] < a[i] ? b[j] : a[i];
        out[last_i + last_j + 1] = a[last_i] > b[last_j] ? a[last_i] : b[last_j];
        i += 1 - from_b, j += from_b;
        last_i -= last_from_a, last_j -= 1 - last_from_a;
    }
    while (i <= last_i || j <= last_j) {
        Size from_b = i > last_i || (j <= last_j && b[j] < a[i]);
        out[i + j] = from_b ? b[j] : a[i];
        i += 1 - from_b, j += from_b;
    }
}

static void NAME(rank)(const Score *scores, Size count, const Score *keys, Size key_count,
                       int with_ties, Size *out)
{
#define BELOW(score) (with_ties ? (score) <= key : (score) < key)
    Size stride = count / (key_count + 1) + 1, at = 0;
    for (Size index = 0; index < key_count; index++) {
        Score key = keys[index];
        if (stride <= 4 && at + 8 <= count && !BELOW(scores[at + 7])) {
            int passed = 0; /* The usual step of a merge, without a branch. */
            for (int ahead = 0; ahead < 8; ahead++)
                passed += BELOW(scores[at + ahead]);
            out[index] = at += passed;
            continue;
        }
        Size reach = stride;
        for (; at + reach <= count && BELOW(scores[at + reach - 1]); reach *= 2)
            at += reach;
        for (reach = MIN(reach, count - at); reach > 1; reach -= reach / 2)
            at += BELOW(scores[at + reach / 2 - 1]) * (reach / 2);
        out[index] = at += reach && BELOW(scores[at]);
    }
#undef BELOW
}

/* Return how many rows are in no bin, after noting their places in `rest`. */
static Size NAME(count_in_bins)(const Table *table, const uint8_t *positive, const Score *scores,
                                Size rows, Size *rest)
{
    Size missed = 0;
    for (Size row = 0; row < rows; row++) {
        double score = scores[row] + 0.0;
        Bin *bin = find_bin(table, score);
        Size inside = score <= bin->high;
        bin->counts[positive[row] == 0] += inside;
        rest[missed] = row;
        missed += 1 - inside;
    }
    return missed;
}

#undef Rows
#undef SIGN
#undef KEY_BITS
