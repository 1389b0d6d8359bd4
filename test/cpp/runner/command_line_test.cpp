// What the user types and reads: options and the latency summary.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "runner/options.h"
#include "runner/timing.h"
#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

Options parse(const std::vector<std::string_view>& words) {
  return parse_options(words);
}

std::string refusal(const std::vector<std::string_view>& words) {
  return error_of([&] { parse(words); });
}

TEST(RunnerOptions, DefaultsToOneCallOfForwardOnTheCpu) {
  const Options options = parse({"m.pt", "a.npy", "b.npy", "--output", "out"});
  EXPECT_EQ(options.model, "m.pt");
  EXPECT_EQ(options.inputs, (std::vector<InputFiles>{{{"a.npy"}}, {{"b.npy"}}}));
  EXPECT_EQ(options.output, "out");
  EXPECT_EQ(options.method, "forward");
  EXPECT_TRUE(options.device.is_cpu());
  EXPECT_EQ(options.repeat, 1);
}

TEST(RunnerOptions, TakesOptionsAnywhereInEitherSpelling) {
  const Options options =
      parse({"--repeat=20", "m.pt", "--device", "cuda:3", "a.npy", "--method=f", "--output=a=b"});
  EXPECT_EQ(options.inputs, (std::vector<InputFiles>{{{"a.npy"}}}));
  EXPECT_EQ(options.output, "a=b");
  EXPECT_EQ(options.method, "f");
  EXPECT_EQ(options.device.str(), "cuda:3");
  EXPECT_EQ(options.repeat, 20);
  EXPECT_EQ(parse({"m.pt", "--output=o", "--device=cuda"}).device.str(), "cuda:0");
}

TEST(RunnerOptions, AListEndsAtTheNextOptionOrDoubleDash) {
  const Options options =
      parse({"m", "a", "--list", "b", "c", "--", "d", "--list", "--list", "e", "--output", "o"});
  EXPECT_EQ(options.inputs, (std::vector<InputFiles>{
                                {{"a"}}, {{"b", "c"}, true}, {{"d"}}, {{}, true}, {{"e"}, true}}));
}

TEST(RunnerOptions, TakesAsManyThreadsAsThereAreStreams) {
  EXPECT_FALSE(parse({"m.pt", "--output=o"}).threads);
  EXPECT_EQ(parse({"m.pt", "--output=o", "--threads", "33"}).threads, 33);
  for (const std::string text : {"0", "1025", "many"}) {
    EXPECT_EQ(refusal({"--threads", text}),
              "--threads takes an integer from 1 to 1024, got '" + text + "'");
  }
}

TEST(RunnerOptions, HelpNeedsNothingElse) {
  EXPECT_TRUE(parse({"-h"}).help);
  EXPECT_TRUE(parse({"m.pt", "--help", "--unknown"}).help);
}

TEST(RunnerOptions, RefusesMistakes) {
  EXPECT_EQ(refusal({}), "MODEL is missing");
  EXPECT_EQ(refusal({"m.pt", "a.npy"}), "--output DIR is missing");
  EXPECT_EQ(refusal({"", "a.npy", "--output", "o"}), "a file name is empty");
  EXPECT_EQ(refusal({"m.pt", "--output"}), "--output needs a value");
  EXPECT_EQ(refusal({"m.pt", "--output", "--repeat", "2"}), "--output needs a value");
  EXPECT_EQ(refusal({"m.pt", "--fast"}), "unknown option --fast");
  for (const std::string text : {"0", "-1", "2x", "1.5", "", "99999999999"}) {
    EXPECT_EQ(refusal({"--repeat", text}), "--repeat takes a positive integer, got '" + text + "'");
  }
  for (const std::string text : {"gpu", "cuda:", "cuda:-1", "cuda:256", "cuda0", "meta"}) {
    EXPECT_EQ(refusal({"--device", text}),
              "--device takes cpu, cuda or cuda:INDEX, got '" + text + "'");
  }
}

TEST(RunnerLatency, GivesTheMedianAndSpread) {
  using Ms = Milliseconds;
  EXPECT_EQ(summarize_latency({Ms(1.5)}), "1.500 ms (one call, no warm-up)");
  EXPECT_EQ(summarize_latency({Ms(14), Ms(1), Ms(4), Ms(2)}),
            "3.000 ms (median of 4; min 1.000, p90 11.000, max 14.000)");
  EXPECT_EQ(summarize_latency({Ms(14), Ms(1), Ms(4), Ms(2)}, /*with_p99=*/true),
            "3.000 ms (median of 4; min 1.000, p90 11.000, p99 13.700, max 14.000)");
}

}  // namespace
}  // namespace sceneops::runner
