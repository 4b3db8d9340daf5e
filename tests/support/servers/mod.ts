/**
 * Throwaway servers on loopback. None outlives the process that started it.
 *
 * @module
 */
export { type ClusterOptions, type RedisCluster, startRedisCluster } from "./cluster.ts";
export { type MysqlOptions, startMysql } from "./mysql.ts";
export { startPgBouncer } from "./pgbouncer.ts";
export { type PostgresOptions, startPostgres } from "./postgres.ts";
export { findProgram } from "./program.ts";
export { type RedisOptions, startRedis } from "./redis.ts";
export type { Server } from "./server.ts";
