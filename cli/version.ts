/** The package's version. It is repeated here because JSR and npm installs have different manifests. */
export const VERSION = "0.2.0";
