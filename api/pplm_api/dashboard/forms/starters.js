// Descriptions for a newcomer to start from.

export const STARTERS = {
  "Support tickets": {
    about: "a short message from a customer to an online shop's support team",
    labels: {
      delivery: "their order is late or has not arrived",
      damaged: "the item they received is damaged or broken",
      billing: "they were charged the wrong amount",
      account: "they cannot log in to their account",
    },
  },
  "Restaurant reviews": {
    about: "a short review that a diner writes of a restaurant",
    labels: { positive: "they enjoyed the meal and would come back", negative: "they were disappointed by the food or the service" },
  },
  "News headlines": {
    about: "the headline of a story in a daily newspaper",
    labels: { sport: "it is about a match, a team or an athlete", business: "it is about a company or the markets", science: "it is about a discovery or a study" },
  },
};
