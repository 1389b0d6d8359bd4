#include "serving/error.h"

#include <c10/util/Exception.h>
#include <gtest/gtest.h>

#include <new>
#include <string>

namespace sceneops::serving {
namespace {

TEST(ServingError, FindsTheCauseBelowATraceback) {
  const std::string traceback = R"(The following operation failed in the TorchScript interpreter.
Traceback of TorchScript, serialized code (most recent call last):
  File "code/__torch__.py", line 19, in forward
    return torch.matmul(x, x)
           ~~~~~~~~~~~~ <--- HERE

Traceback of TorchScript, original code (most recent call last):
  File "model.py", line 7, in forward
        y = x @ x
            ~~~~~ <--- HERE
# note: not the cause
        z: int = 1
)";
  EXPECT_EQ(cause_line(traceback + "RuntimeError: CUDA error: no\nFor debugging consider\n"),
            "CUDA error: no");
  EXPECT_EQ(cause_line(traceback + "builtins.ValueError: bad x\n"), "ValueError: bad x");
  EXPECT_EQ(cause_line(traceback + "RuntimeError: AssertionError: \n"), "AssertionError:");
  EXPECT_EQ(cause_line(traceback.substr(0, traceback.find("  File")) + "RuntimeError: too many\n"),
            "too many");
}

TEST(ServingError, FindsTheCauseAboveACompilerListing) {
  EXPECT_EQ(cause_line("\nUnknown builtin op: a::b.\nCould not find any\n  ~~~ <--- HERE\nA: b\n"),
            "Unknown builtin op: a::b.");
  EXPECT_EQ(cause_line("Bad sizes:\n  3 and 4\nmore"), "Bad sizes: 3 and 4");
}

TEST(ServingError, DescribesAnyExceptionInOneLine) {
  EXPECT_EQ(describe(Error("odd\nname.npy: is empty")), "odd name.npy: is empty");
  EXPECT_EQ(describe(std::bad_alloc()), "out of memory");
  try {
    with_context("a.npy", [] { TORCH_CHECK(false, "the cause"); });
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "a.npy: the cause");
  }
}

}  // namespace
}  // namespace sceneops::serving
