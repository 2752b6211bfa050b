/* The compiled kernels: the checks of their arguments, around the loops in loops.h.
 * They take flat, contiguous buffers, and run without the GIL.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef Py_ssize_t Size;
enum { DONE = 0, MISMATCH = -1, NO_MEMORY = -2 };
enum { FEW_ROWS = 24, ROWS_IN_CACHE = 1 << 16, DIGIT_BITS = 12, FAR_DIGIT_BITS = 11 };
enum { SLOT_BITS = 16 };

static int bit_length(uint64_t number)
{
    int bits = 0;
    for (; number; number >>= 1)
        bits++;
    return bits;
}

typedef struct {
    double low, high;
    Size counts[2];
} Bin;

/* Finds a score's bin from the top bits of its key, which leave few bins to choose from. */
typedef struct {
    Bin *bins;        /* Between two that hold no score. */
    uint32_t *firsts; /* For each slot, the last bin that begins in an earlier one. */
    uint64_t least, most;
    int shift;
} Table;

static inline uint64_t key_of(double score)
{
    uint64_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits ^ ((0 - (bits >> 63)) | (uint64_t)1 << 63);
}

static inline Size slot_of(const Table *table, double score)
{
    uint64_t key = MIN(key_of(score), table->most);
    return (Size)((key - MIN(key, table->least)) >> table->shift);
}

static inline Bin *find_bin(const Table *table, double score)
{
    Size slot = slot_of(table, score), reach = table->firsts[slot + 1] - table->firsts[slot];
    Bin *bin = table->bins + table->firsts[slot];
    for (; reach > 1; reach -= reach / 2)
        bin += (bin[reach / 2].low <= score) * (reach / 2);
    return bin + (bin[1].low <= score);
}

static int build_table(Table *table, const double *low, const double *high, Size count)
{
    table->bins = calloc(count + 2, sizeof(Bin));
    table->firsts = calloc((1 << SLOT_BITS) + 1, sizeof(uint32_t));
    if (!table->bins || !table->firsts)
        return NO_MEMORY;
    /* A score far below the rest, such as 0 or -999, is not allowed to make the slots coarse. */
    table->least = key_of(low[count / 64] + 0.0);
    table->most = key_of(low[count - 1] + 0.0);
    if (table->most < table->least)
        return MISMATCH;
    table->shift = bit_length((table->most - table->least) >> SLOT_BITS);
    table->bins[0] = table->bins[count + 1] = (Bin){NAN, NAN, {0, 0}};
    for (Size bin = 0; bin < count; bin++) {
        table->bins[bin + 1] = (Bin){low[bin], high[bin], {0, 0}};
        table->firsts[slot_of(table, low[bin] + 0.0) + 1]++;
    }
    for (Size slot = 0; slot < 1 << SLOT_BITS; slot++)
        table->firsts[slot + 1] += table->firsts[slot];
    return DONE;
}

#define Score float
#define Key uint32_t
#define NAME(name) name##_32
#include "loops.h"
#undef Score
#undef Key
#undef NAME

#define Score double
#define Key uint64_t
#define NAME(name) name##_64
#include "loops.h"

#define COUNT(buffer) ((buffer).len / (buffer).itemsize)
#define IS_SCORES(buffer) ((buffer).itemsize == 4 || (buffer).itemsize == 8)
#define ALIKE(a, b) (IS_SCORES(a) && (a).itemsize == (b).itemsize)
#define FOR_WIDTH(buffer, name, ...) \
    ((buffer).itemsize == 4 ? name##_32(__VA_ARGS__) : name##_64(__VA_ARGS__))

/* Release the buffers, and return the status as a number or an exception. */
static PyObject *finish(Size status, Py_buffer *buffers, int count)
{
    while (count--)
        PyBuffer_Release(buffers + count);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    if (status == MISMATCH)
        return PyErr_Format(PyExc_ValueError, "The arrays do not fit each other.");
    return PyLong_FromSsize_t(status);
}

static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { POSITIVE, VALUES, ONES, ZEROS };
    Py_buffer b[4];
    Size status = MISMATCH;
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (ALIKE(b[VALUES], b[ONES]) && ALIKE(b[VALUES], b[ZEROS])
        && b[POSITIVE].len == COUNT(b[VALUES])
        && b[POSITIVE].len == COUNT(b[ONES]) + COUNT(b[ZEROS]))
        status = FOR_WIDTH(b[VALUES], split, b[POSITIVE].buf, b[VALUES].buf, b[POSITIVE].len,
                           b[ONES].buf, COUNT(b[ONES]), b[ZEROS].buf, COUNT(b[ZEROS]));
    Py_END_ALLOW_THREADS
    return finish(status, b, 4);
}

static PyObject *sort(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SCORES, WEIGHTS };
    Py_buffer b[2] = {{0}, {0}};
    Size status = MISMATCH;
    if (!PyArg_ParseTuple(arguments, "w*|w*", b, b + 1))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (IS_SCORES(b[SCORES]) && (!b[WEIGHTS].obj || b[WEIGHTS].len == 8 * COUNT(b[SCORES])))
        status = FOR_WIDTH(b[SCORES], sort, b[SCORES].buf, b[WEIGHTS].buf, COUNT(b[SCORES]));
    Py_END_ALLOW_THREADS
    return finish(status, b, 2);
}

static PyObject *merge(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { A, B, OUT };
    Py_buffer b[3];
    if (!PyArg_ParseTuple(arguments, "y*y*w*", b, b + 1, b + 2))
        return NULL;
    if (!ALIKE(b[A], b[B]) || !ALIKE(b[A], b[OUT]) || b[A].len + b[B].len != b[OUT].len)
        return finish(MISMATCH, b, 3);
    Py_BEGIN_ALLOW_THREADS
    FOR_WIDTH(b[A], merge, b[A].buf, COUNT(b[A]), b[B].buf, COUNT(b[B]), b[OUT].buf);
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 3);
}

static PyObject *rank(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SCORES, KEYS, OUT };
    Py_buffer b[3];
    int with_ties;
    if (!PyArg_ParseTuple(arguments, "y*y*pw*", b, b + 1, &with_ties, b + 2))
        return NULL;
    if (!ALIKE(b[SCORES], b[KEYS]) || b[OUT].len != COUNT(b[KEYS]) * (Size)sizeof(Size))
        return finish(MISMATCH, b, 3);
    Py_BEGIN_ALLOW_THREADS
    FOR_WIDTH(b[SCORES], rank, b[SCORES].buf, COUNT(b[SCORES]), b[KEYS].buf, COUNT(b[KEYS]),
              with_ties, b[OUT].buf);
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 3);
}

static PyObject *count_in_bins(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { LOW, HIGH, POSITIVE, SCORES, COUNTS, REST };
    Py_buffer b[6];
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*w*w*", b, b + 1, b + 2, b + 3, b + 4, b + 5))
        return NULL;
    Size bins = b[LOW].len / 8, rows = b[POSITIVE].len, status;
    if (!bins || bins > INT32_MAX || b[HIGH].len != 8 * bins || b[COUNTS].len != 16 * bins
        || !IS_SCORES(b[SCORES]) || COUNT(b[SCORES]) != rows
        || b[REST].len != rows * (Size)sizeof(Size))
        return finish(MISMATCH, b, 6);
    Py_BEGIN_ALLOW_THREADS
    Table table;
    double *counts = b[COUNTS].buf;
    if ((status = build_table(&table, b[LOW].buf, b[HIGH].buf, bins)) == DONE) {
        status = FOR_WIDTH(b[SCORES], count_in_bins, &table, b[POSITIVE].buf, b[SCORES].buf, rows,
                           b[REST].buf);
        for (Size bin = 0; bin < bins; bin++) {
            counts[bin] += (double)table.bins[bin + 1].counts[0];
            counts[bins + bin] += (double)table.bins[bin + 1].counts[1];
        }
    }
    free(table.bins);
    free(table.firsts);
    Py_END_ALLOW_THREADS
    return finish(status, b, 6);
}

static PyMethodDef functions[] = {
    {"split", split, METH_VARARGS, NULL},
    {"sort", sort, METH_VARARGS, NULL},
    {"merge", merge, METH_VARARGS, NULL},
    {"rank", rank, METH_VARARGS, NULL},
    {"count_in_bins", count_in_bins, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void)
{
    return PyModuleDef_Init(&module);
}
