# Cities: a true and a false statement of which country each is in.
builtin: cities
limit: 948
