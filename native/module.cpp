// The Python module bioseqlm.nn._native: it checks the arguments, and spreads a job over threads.
//
// Arrays come in through the buffer protocol, so nothing depends on torch's binary interface. That
// protocol has no bf16, so an array of int16 stands for one.
#include <Python.h>

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"

namespace bioseqlm {
namespace {

void require(bool holds, const std::string& message) {
    if (!holds) throw std::invalid_argument(message);
}

struct InstructionSet {
    std::string name;
    const Kernels* kernels;
};

// Those that this CPU can run, the fastest first.
const std::vector<InstructionSet> kInstructionSets = [] {
    std::vector<InstructionSet> sets;
#if defined(WITH_X86_KERNELS)
    __builtin_cpu_init();
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq");
    if (has_avx512 && __builtin_cpu_supports("avx512bf16")) sets.push_back({"avx512_bf16", &avx512_bf16});
    if (has_avx512) sets.push_back({"avx512", &avx512});
    if (has_avx2) sets.push_back({"avx2", &avx2});
#endif
    sets.push_back({"portable", &portable});
    return sets;
}();

// A contiguous array of a known type and shape, held for the length of a call.
class Array {
  public:
    static constexpr Index kAny = -1;
    enum Access { kRead = 0, kWrite = PyBUF_WRITABLE };

    Array(PyObject* object, const std::string& name, const std::string& types,
          std::initializer_list<Index> shape, Access access = kRead) {
        if (PyObject_GetBuffer(object, &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | access) != 0) {
            throw std::invalid_argument(name + " is not a contiguous array that may be used so");
        }
        held_.reset(&view_);
        const std::string format = view_.format;
        require(format.size() == 1 && types.find(format) != types.npos, name + " has the wrong type");
        const auto fits = [](Index wanted, Index found) { return wanted == kAny || wanted == found; };
        require(std::equal(shape.begin(), shape.end(), view_.shape, view_.shape + view_.ndim, fits),
                name + " has the wrong shape");
    }

    template <class Element = void>
    Element* data() const {
        return static_cast<Element*>(view_.buf);
    }
    Index size(int axis) const { return view_.shape[axis]; }
    bool is_bf16() const { return view_.format[0] == 'h'; }

  private:
    Py_buffer view_;
    std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held_{nullptr, PyBuffer_Release};
};

// What every call starts with: which kernels to run, and on which threads. They are those of torch's own
// OpenMP runtime, since a second pool would spin against them between calls.
struct Setting {
    const Kernels* kernels = nullptr;
    unsigned long long address;  // of that runtime's GOMP_parallel; with 0, the caller works alone
    int threads;

    static int parse(PyObject* tuple, void* place) {
        Setting& setting = *static_cast<Setting*>(place);
        const char* name;
        if (!PyArg_Parse(tuple, "(sKi)", &name, &setting.address, &setting.threads)) return 0;
        for (const InstructionSet& set : kInstructionSets) {
            if (set.name == name) setting.kernels = set.kernels;
        }
        if (setting.kernels && setting.threads > 0) return 1;
        PyErr_SetString(PyExc_ValueError, "there is no such instruction set here, or no thread");
        return 0;
    }

    // Calls work(task, thread) for every task. Each thread takes the next one that is free.
    template <class Work>
    void run(Index tasks, const Work& work) const {
        std::atomic<Index> next_task{0}, next_thread{0};
        auto take_tasks = [&] {
            const Index thread = next_thread++;
            for (Index task; (task = next_task++) < tasks;) work(task, thread);
        };
        const auto enter = [](void* body) { (*static_cast<decltype(take_tasks)*>(body))(); };
        using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
        Py_BEGIN_ALLOW_THREADS if (address && tasks > 1) {
            reinterpret_cast<Parallel>(address)(enter, &take_tasks, threads, 0);
        }
        else {
            take_tasks();
        }
        Py_END_ALLOW_THREADS
    }
};

// The arguments that attention and its gradient share, checked.
struct AttentionArguments {
    AttentionArguments(PyObject** objects, bool causal, const std::string& types, Array::Access access)
        : qkv(objects[0], "qkv", types, {Array::kAny, 3, Array::kAny, Array::kAny}),
          tokens(qkv.size(0)),
          heads(qkv.size(2)),
          size(checked_head_size(qkv.size(3))),
          rotation(objects[1], "rotation", "f", {tokens, size}),
          boundaries(objects[2], "boundaries", "i", {Array::kAny}),
          output(objects[3], "output", qkv.is_bf16() ? "h" : "f", {tokens, heads, size}, access),
          divisors(objects[4], "divisors", "f", {tokens * heads, 2}, access),
          sequences(boundaries.size(0) - 1),
          job{qkv.data(),
              rotation.data<float>(),
              boundaries.data<std::int32_t>(),
              output.data(),
              divisors.data<Divisor>(),
              heads,
              size,
              qkv.is_bf16(),
              causal} {
        const std::int32_t* rows = job.boundaries;
        require(sequences >= 0 && rows[0] == 0 && rows[sequences] == tokens &&
                    std::is_sorted(rows, rows + sequences + 1),
                "boundaries must rise from 0 to the number of tokens");
        for (Index i = 0; i < sequences; ++i) longest = std::max<Index>(longest, rows[i + 1] - rows[i]);
    }

    static Index checked_head_size(Index size) {
        require(size > 0 && size % 2 == 0 && size <= kLargestHead, "the head size is odd or too large");
        return size;
    }

    const Array qkv;
    const Index tokens, heads, size;
    const Array rotation, boundaries, output, divisors;
    const Index sequences;
    const AttentionJob job;
    Index longest = 0;
};

PyObject* attend(PyObject* arguments) {
    Setting setting;
    PyObject* objects[5];
    int causal;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOp", Setting::parse, &setting, objects, objects + 1, objects + 2,
                          objects + 3, objects + 4, &causal)) {
        return nullptr;
    }
    const AttentionArguments pass(objects, causal, "fh", Array::kWrite);
    const Index words = 2 * padded(pass.longest) * padded(pass.size);
    const std::unique_ptr<Word[]> scratch(new Word[setting.threads * words]);
    setting.run(pass.sequences * pass.heads, [&](Index task, Index thread) {
        setting.kernels->attend(pass.job, task / pass.heads, task % pass.heads, &scratch[thread * words]);
    });
    return Py_BuildValue("");
}

PyObject* attention_gradient(PyObject* arguments) {
    Setting setting;
    PyObject* objects[7];
    int causal;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOOOp", Setting::parse, &setting, objects, objects + 1,
                          objects + 2, objects + 3, objects + 4, objects + 5, objects + 6, &causal)) {
        return nullptr;
    }
    const AttentionArguments pass(objects, causal, "f", Array::kRead);
    const Array output(objects[5], "output_gradient", "f", {pass.tokens, pass.heads, pass.size});
    const Array qkv(objects[6], "qkv_gradient", "f", {pass.tokens, 3, pass.heads, pass.size}, Array::kWrite);

    const GradientJob job{pass.job, output.data<float>(), qkv.data<float>()};
    const Index words = 4 * padded(pass.longest) * padded(pass.size, kPanelWidth);
    const std::unique_ptr<float[]> scratch(new float[setting.threads * words]);
    setting.run(pass.sequences * pass.heads, [&](Index task, Index thread) {
        setting.kernels->attention_gradient(job, task / pass.heads, task % pass.heads,
                                            &scratch[thread * words]);
    });
    return Py_BuildValue("");
}

PyObject* add_norm(PyObject* arguments) {
    Setting setting;
    PyObject* objects[6];
    float eps;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOOf", Setting::parse, &setting, objects, objects + 1, objects + 2,
                          objects + 3, objects + 4, objects + 5, &eps)) {
        return nullptr;
    }
    const Array stream(objects[0], "stream", "f", {Array::kAny, Array::kAny});
    const Index tokens = stream.size(0), width = stream.size(1);
    const Array update(objects[1], "update", "fh", {tokens, width});
    const Array weight(objects[2], "weight", "f", {width});
    const Array bias(objects[3], "bias", "f", {width});
    const Array total(objects[4], "total", "f", {tokens, width}, Array::kWrite);
    const Array normalised(objects[5], "normalised", "fh", {tokens, width}, Array::kWrite);

    const NormJob job{stream.data<float>(),
                      update.data(),
                      weight.data<float>(),
                      bias.data<float>(),
                      total.data<float>(),
                      normalised.data(),
                      width,
                      eps,
                      update.is_bf16(),
                      normalised.is_bf16()};
    constexpr Index kRowsPerTask = 64;
    setting.run(padded(tokens, kRowsPerTask) / kRowsPerTask, [&](Index task, Index) {
        setting.kernels->add_norm(job, task * kRowsPerTask, std::min(tokens, (task + 1) * kRowsPerTask));
    });
    return Py_BuildValue("");
}

PyObject* linear(PyObject* arguments) {
    Setting setting;
    PyObject* objects[4];
    int gelu;
    if (!PyArg_ParseTuple(arguments, "O&OOOOp", Setting::parse, &setting, objects, objects + 1, objects + 2,
                          objects + 3, &gelu)) {
        return nullptr;
    }
    require(setting.kernels->linear, "this instruction set has no linear layer");
    const Array x(objects[0], "x", "f", {Array::kAny, Array::kAny});
    const Index tokens = x.size(0), inputs = x.size(1);
    const Array panels(objects[1], "panels", "f", {Array::kAny, inputs, kPanelWidth});
    const Index outputs = panels.size(0) * kPanelWidth;
    const Array bias(objects[2], "bias", "f", {outputs});
    const Array output(objects[3], "output", "f", {tokens, outputs}, Array::kWrite);

    const LinearJob job{
        x.data<float>(), panels.data<float>(), bias.data<float>(), output.data<float>(), inputs, outputs,
        gelu != 0};
    constexpr Index kRowsPerTask = 96, kColumnsPerTask = 160;  // whole tiles and panels
    const Index across = padded(outputs, kColumnsPerTask) / kColumnsPerTask;
    setting.run(padded(tokens, kRowsPerTask) / kRowsPerTask * across, [&](Index task, Index) {
        const Index row = task / across * kRowsPerTask, column = task % across * kColumnsPerTask;
        setting.kernels->linear(job, row, std::min(tokens, row + kRowsPerTask), column,
                                std::min(outputs, column + kColumnsPerTask));
    });
    return Py_BuildValue("");
}

PyObject* instruction_set_names(PyObject*) {
    std::string names;
    for (const InstructionSet& set : kInstructionSets) names += set.name + " ";
    return PyUnicode_FromString(names.c_str());
}

// C++ exceptions become Python's.
template <PyObject* (*function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* arguments) {
    try {
        return function(arguments);
    } catch (const std::invalid_argument& error) {
        PyErr_SetString(PyExc_ValueError, error.what());
        return nullptr;
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    }
}

PyMethodDef methods[] = {
    {"attend", guarded<attend>, METH_VARARGS,
     "attend(setting, qkv, rotation, boundaries, output, divisors, causal)"},
    {"attention_gradient", guarded<attention_gradient>, METH_VARARGS,
     "As attend, with output_gradient and qkv_gradient before causal."},
    {"add_norm", guarded<add_norm>, METH_VARARGS,
     "add_norm(setting, stream, update, weight, bias, total, normalised, eps)"},
    {"linear", guarded<linear>, METH_VARARGS, "linear(setting, x, panels, bias, output, gelu)"},
    {"instruction_sets", guarded<instruction_set_names>, METH_NOARGS,
     "Names between spaces, the fastest first."},
    {},
};

PyModuleDef module = {
    PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace bioseqlm

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&bioseqlm::module); }
