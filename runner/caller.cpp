#include "runner/caller.h"

#include <iostream>
#include <optional>

#include "runner/npy.h"
#include "runner/torch_output.h"
#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::runner {
namespace {

Predictor open_model(const Options& options) {
  PredictorOptions settings{
      .device = options.device,
      .method = options.method,
      .results_on_host = options.from_host,
      .on_warning = [](const std::string& text) { std::cerr << "Warning: " + text + "\n"; }};
  if (options.no_graphs) settings.max_graphs = 0;
  std::optional<Predictor> predictor;
  with_printed_causes([&] { predictor.emplace(options.model, settings); });
  return *predictor;
}

}  // namespace

Caller::Caller(const Options& options) : predictor_(open_model(options)) {
  for (const InputFiles& files : options.inputs) {
    c10::List<at::Tensor> arrays;
    for (const std::filesystem::path& path : files.paths) {
      const at::Tensor array = read_npy(path);
      descriptions_.push_back(path.string() + " " + serving::describe_tensor(array));
      // A 0-d array may stand for a number, which the host reads.
      arrays.push_back(options.from_host || array.dim() == 0 ? array : array.to(options.device));
    }
    inputs_.push_back(files.is_list ? c10::IValue(arrays) : c10::IValue(arrays.get(0)));
  }
}

Call Caller::call() const {
  try {
    Call call;
    with_printed_causes([&] {
      const auto start = std::chrono::steady_clock::now();
      call.returned = predictor_.call(inputs_);
      call.latency = std::chrono::steady_clock::now() - start;
    });
    return call;
  } catch (const serving::Error& error) {
    const std::string_view message = error.what();
    const bool wants_list = message.find("expected List[Tensor], got") != std::string_view::npos;
    serving::fail(message, wants_list ? "; put --list before its files" : "",
                  descriptions_.empty() ? "" : " (inputs: " + c10::Join(", ", descriptions_) + ")");
  }
}

std::string summarize_graphs(const Predictor& predictor) {
  if (!predictor.device().is_cuda()) return "";
  const PredictorStatistics statistics = predictor.statistics();
  return c10::str("CUDA graphs: ", statistics.replays, " of ", statistics.calls,
                  " calls replayed one", statistics.plain_because.empty() ? "" : "; ",
                  statistics.plain_because, "\n");
}

}  // namespace sceneops::runner
