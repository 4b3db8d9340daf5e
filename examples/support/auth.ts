const USERS = new Map([["Bearer alice-token", "alice"], ["Bearer bob-token", "bob"]]);

/** A stub of the application's authentication. Returns the caller's id if the token is valid. */
export function authenticate(request: Request): string | undefined {
  return findUser(request.headers.get("authorization"));
}

/** As `authenticate`, given the value of the Authorization header. */
export function findUser(authorization: string | null | undefined): string | undefined {
  return USERS.get(authorization ?? "");
}
