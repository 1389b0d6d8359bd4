#include <csignal>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "runner/error.h"
#include "runner/options.h"
#include "runner/package.h"
#include "runner/run.h"

namespace runner = sceneops::runner;

int main(int argc, char** argv) {
  constexpr int kUsageError = 2;
  // A file size limit should fail a write, which is cleaned up, rather than kill the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  runner::enable_package_checks();

  runner::Options options;
  try {
    options = runner::parse_options(std::vector<std::string_view>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::cerr << "sceneops-run: " << runner::describe(error) << " (see --help)\n";
    return kUsageError;
  }

  try {
    if (options.help) {
      std::cout << runner::usage();
    } else {
      runner::run(options, std::cout);
    }
    if (!std::cout.flush()) {
      runner::fail("cannot write to standard output");
    }
  } catch (const std::exception& error) {
    std::cerr << "sceneops-run: " << runner::describe(error) << '\n';
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
