#include <string>

#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

constexpr fake::Card kCards[] = {
    {"JetsonTX2", 62, 2, 48},       {"GTX1080", 61, 20, 48},
    {"V100", 70, 80, 96},           {"T4", 75, 40, 64},
    {"A100", 80, 108, 163},         {"RTX3050", 86, 16, 99},
    {"JetsonOrinNano", 87, 4, 163}, {"RTX4090", 89, 128, 99},
    {"H100", 90, 132, 227},         {"RTXPro6000", 120, 188, 99},
    {"H100Green", 90, 132, 227, 8}, {"RTX3050Green", 86, 16, 99, 1},
};

INSTANTIATE_TEST_SUITE_P(Cards, Launches, testing::ValuesIn(kCards),
                         [](const auto& card) { return std::string(card.param.name); });

}  // namespace
}  // namespace sceneops
